// Package rails finds the RDMA endpoints of a host, each with its nearest GPU, and joins
// them into links to measure. It also chooses what a probe tries. A rail is one NIC of a
// host with the GPU that it serves.
package rails

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"hydra/gpudirect"
	"hydra/internal/base/optional"
	"hydra/internal/base/problem"
	"hydra/internal/host"
	"hydra/topology"
)

// Choice narrows which of a host's devices are tested. Empty fields leave the choice to hydra.
type Choice struct {
	Devices []string
	// GPU is a PCI address, or NoGPU.
	GPU string
}

// NoGPU is the value of a Choice's GPU that tests host memory alone.
const NoGPU = "none"

// Endpoint is an active RDMA port of a host, with the GPU that is nearest to it.
type Endpoint struct {
	gpudirect.Endpoint
	subnet netip.Prefix
}

// Of returns a host's endpoints. Each starts as a copy of machine, which names the host and
// runs commands there. Unless the choice names them, VFs are left out, and so are software
// devices on a host that has hardware ones.
func Of(state *host.State, machine gpudirect.Endpoint, choice Choice) ([]Endpoint, error) {
	owners := state.Topology.RDMAOwners()
	var endpoints []Endpoint
	var names []string
	gpuUsers := map[string]int{}
	for _, device := range state.Topology.RDMA {
		names = append(names, device.Name)
		nic, named := owners[device], slices.Contains(choice.Devices, device.Name)
		isVF := nic != nil && nic.PF != nil && !device.Software
		if !named && (len(choice.Devices) > 0 || isVF) {
			continue
		}
		e, err := endpointOf(state, machine, device, nic, netip.Addr{})
		if err == nil {
			err = e.addGPU(state, nic, choice.GPU, gpuUsers)
		}
		if err == nil {
			gpuUsers[e.GPU]++
			endpoints = append(endpoints, e)
		} else if named || problem.IsInput(err) {
			return nil, err
		}
	}
	for _, name := range choice.Devices {
		if !slices.Contains(names, name) {
			cause := fmt.Sprintf("%s has no RDMA device named %q", machine.Name, name)
			return nil, problem.Input(cause, "it has "+cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	if len(choice.Devices) == 0 && slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.Hardware }) {
		endpoints = slices.DeleteFunc(endpoints, func(e Endpoint) bool { return !e.Hardware })
	}
	if len(endpoints) == 0 {
		cause := machine.Name + " has no RDMA port that is active and, on Ethernet, has an IPv4 address"
		return nil, problem.New(cause, noDeviceFix)
	}
	return endpoints, nil
}

const noDeviceFix = "see `hydra doctor`; `hydra softroce up` makes one in software"

// At returns the host's endpoint that has an IP address. It starts as a copy of machine, as in Of.
func At(state *host.State, machine gpudirect.Endpoint, address netip.Addr) (Endpoint, error) {
	owners := state.Topology.RDMAOwners()
	for _, device := range state.Topology.RDMA {
		if e, err := endpointOf(state, machine, device, owners[device], address); err == nil && e.Address == address {
			err := e.addGPU(state, owners[device], "", nil)
			return e, err
		}
	}
	return Endpoint{Endpoint: machine}, problem.New("no active RDMA port has the address "+address.String(), "see `hydra doctor` there")
}

// endpointOf returns the endpoint of a device's first port, at the wanted address or, if that
// is invalid, at the port's first IPv4 address. An InfiniBand port may have no address.
func endpointOf(
	state *host.State, machine gpudirect.Endpoint, device *topology.RDMADevice, nic *topology.Device, wanted netip.Addr,
) (Endpoint, error) {
	e := Endpoint{Endpoint: machine}
	e.Device = device.Name
	e.Hardware = !device.Software && nic != nil
	e.Port = machine.Name + "/" + device.Name
	if len(device.Ports) == 0 || device.Ports[0].State != "ACTIVE" {
		return e, problem.New(fmt.Sprintf("the port of %s on %s is not active", device.Name, machine.Name), "see `hydra doctor` there")
	}
	port := device.Ports[0]
	for _, link := range optional.Or(state.Network, host.Network{}).Interfaces {
		isOwnIPoIB := link.InfiniBand && nic != nil && link.Function == nic.Address
		for _, text := range link.Addresses {
			subnet, err := netip.ParsePrefix(text)
			if err != nil || !subnet.Addr().Is4() || (wanted.IsValid() && subnet.Addr() != wanted) {
				continue
			}
			if index, hasGID := roceGID(port.GIDs, subnet.Addr()); hasGID || isOwnIPoIB {
				e.Address, e.subnet, e.GIDIndex = subnet.Addr(), subnet, index
				return e, nil
			}
		}
	}
	if port.LinkLayer == "InfiniBand" {
		return e, nil
	}
	cause := fmt.Sprintf("%s on %s has no RoCE v2 GID for an IPv4 address", device.Name, machine.Name)
	return e, problem.New(cause, "give its interface an address")
}

// roceGID returns the index of the RoCE v2 GID for an IPv4 address.
func roceGID(gids []topology.GID, address netip.Addr) (index int, found bool) {
	for _, gid := range gids {
		if value, _ := netip.ParseAddr(gid.Value); gid.Type == "RoCE v2" && value.Unmap() == address {
			return gid.Index, true
		}
	}
	return 0, false
}

// addGPU gives a hardware endpoint its GPU, its card and their ceilings. The GPU is the wanted
// one or else, of those nearest to the NIC, the one with the fewest users so far.
func (e *Endpoint) addGPU(state *host.State, nic *topology.Device, wanted string, users map[string]int) error {
	gpus := slices.DeleteFunc(state.Topology.GPUs(), func(gpu *topology.Device) bool { return gpu.Driver != "nvidia" || wanted == NoGPU })
	if wanted != "" && wanted != NoGPU {
		gpus = slices.DeleteFunc(gpus, func(gpu *topology.Device) bool { return gpu != state.Find(wanted) })
		if len(gpus) == 0 {
			return problem.Input(fmt.Sprintf("%s has no GPU with NVIDIA's driver at %q", e.Name, wanted), "`hydra topo` lists its GPUs")
		}
	}
	if !e.Hardware {
		return nil
	}
	var gpu *topology.Device
	if len(gpus) > 0 {
		distance := func(gpu *topology.Device) int { return topology.PathBetween(gpu, nic).Distance() }
		gpu = slices.MinFunc(gpus, func(a, b *topology.Device) int {
			return cmp.Or(distance(a)-distance(b), users[a.Address]-users[b.Address])
		})
		e.GPU = gpu.Address
	}
	e.Card = e.Name + "/" + Card(nic)
	e.NICGbps, e.GPUGbps = Ceilings(nic, gpu)
	return nil
}

// Card returns a name that is the same for all the ports and VFs of one NIC.
func Card(nic *topology.Device) string {
	return cmp.Or(nic.PF, nic).Card()
}

// Ceilings returns the speed of a NIC's PCIe link and of its path to a GPU, or 0 where that is
// unknown. It takes each link's maximum, so that a link that has trained low shows up as slow.
func Ceilings(nic, gpu *topology.Device) (nicGbps, gpuGbps float64) {
	if own := topology.RouteBetween(nic, nic).NarrowestMax; own != nil {
		nicGbps = own.Link.Gbps
	}
	if gpu != nil {
		if hop := topology.RouteBetween(gpu, nic).NarrowestMax; hop != nil {
			gpuGbps = hop.Link.Gbps
		}
	}
	return nicGbps, gpuGbps
}

// link joins two endpoints. It is named after the first one's device, not a rail's number,
// so that it keeps its name when another port is down.
func link(from, to Endpoint) gpudirect.Link {
	label := gpudirect.Label{From: from.Name, To: to.Name, Network: from.Device, Transport: "softroce"}
	if from.Hardware && to.Hardware {
		label.Transport = "hardware"
	}
	return gpudirect.Link{Label: label, Ends: [2]gpudirect.Endpoint{from.Endpoint, to.Endpoint}}
}

// Loopback joins each endpoint to itself.
func Loopback(endpoints []Endpoint) (links []gpudirect.Link) {
	for _, e := range endpoints {
		links = append(links, link(e, e))
	}
	return links
}

// Between joins each of our endpoints to the first free one of theirs in its subnet.
// An endpoint with no such peer is not measured, and it is an error if none has one.
func Between(ours, theirs []Endpoint) ([]gpudirect.Link, error) {
	var links []gpudirect.Link
	peer, free := theirs[0].Name, slices.Clone(theirs)
	for _, e := range ours {
		at := slices.IndexFunc(free, func(other Endpoint) bool { return e.subnet.Contains(other.Address) })
		if at < 0 {
			cause := peer + " has no further RDMA port in this one's subnet"
			alone := link(e, e)
			alone.To = ""
			alone.Settled = gpudirect.Unmeasured(gpudirect.NotMeasured, cause, "give the two ports addresses in one subnet")
			links = append(links, alone)
			continue
		}
		links = append(links, link(e, free[at]))
		free = slices.Delete(free, at, at+1)
	}
	if len(free) == len(theirs) {
		return nil, problem.New("no RDMA port here shares a subnet with one of "+peer,
			"give a port on each side an address in one subnet; on InfiniBand, on its IPoIB interface")
	}
	return links, nil
}
