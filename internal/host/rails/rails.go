// Package rails finds what there is to measure on hosts that are not a lab's guests.
package rails

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"hydra/gpudirect"
	"hydra/internal/base/problem"
	"hydra/internal/host"
	"hydra/topology"
)

// Choice narrows a host's rails. Empty fields leave the choice to hydra.
type Choice struct {
	Devices []string
	// GPU is a PCI address, or NoGPU.
	GPU string
}

// NoGPU tests host memory alone.
const NoGPU = "none"

// Rail is an active RDMA port, with the GPU that is nearest to it.
type Rail struct {
	gpudirect.Endpoint
	subnet netip.Prefix
}

// Of leaves out VFs, and software devices where there is hardware, unless they are named.
func Of(state *host.State, like gpudirect.Endpoint, choice Choice) ([]Rail, error) {
	owners := state.Topology.RDMAOwners()
	var rails []Rail
	var names []string
	taken := map[string]int{}
	for _, device := range state.Topology.RDMA {
		names = append(names, device.Name)
		nic, named := owners[device], slices.Contains(choice.Devices, device.Name)
		if !named && (len(choice.Devices) > 0 || (nic != nil && nic.PF != nil && !device.Software)) {
			continue
		}
		rail, err := railOf(state, like, device, nic, netip.Addr{})
		if err == nil {
			err = rail.addGPU(state, nic, choice.GPU, taken)
		}
		if err == nil {
			taken[rail.GPU]++
			rails = append(rails, rail)
		} else if named || problem.IsInput(err) {
			return nil, err
		}
	}
	for _, name := range choice.Devices {
		if !slices.Contains(names, name) {
			return nil, problem.Input(fmt.Sprintf("%s has no RDMA device named %q", like.Name, name), "it has "+cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	if len(choice.Devices) == 0 && slices.ContainsFunc(rails, func(r Rail) bool { return r.Hardware }) {
		rails = slices.DeleteFunc(rails, func(r Rail) bool { return !r.Hardware })
	}
	if len(rails) == 0 {
		return nil, problem.New(like.Name+" has no RDMA port that is active and, on Ethernet, has an IPv4 address", "see `hydra doctor`; `hydra softroce up` makes one in software")
	}
	return rails, nil
}

// At returns the rail that has an address.
func At(state *host.State, like gpudirect.Endpoint, address netip.Addr) (Rail, error) {
	owners := state.Topology.RDMAOwners()
	for _, device := range state.Topology.RDMA {
		if rail, err := railOf(state, like, device, owners[device], address); err == nil && rail.Address == address {
			return rail, rail.addGPU(state, owners[device], "", nil)
		}
	}
	return Rail{Endpoint: like}, problem.New("no active RDMA port has the address "+address.String(), "see `hydra doctor` there")
}

// railOf takes the device's first address, unless one is wanted.
func railOf(state *host.State, like gpudirect.Endpoint, device *topology.RDMADevice, nic *topology.Device, wanted netip.Addr) (Rail, error) {
	rail := Rail{Endpoint: like}
	rail.Device, rail.Hardware, rail.Port = device.Name, !device.Software && nic != nil, like.Name+"/"+device.Name
	if len(device.Ports) == 0 || device.Ports[0].State != "ACTIVE" {
		return rail, problem.New(fmt.Sprintf("the port of %s on %s is not active", device.Name, like.Name), "see `hydra doctor` there")
	}
	port, links := device.Ports[0], []*host.Interface(nil)
	if state.Network != nil {
		links = state.Network.Interfaces
	}
	for _, link := range links {
		for _, text := range link.Addresses {
			subnet, err := netip.ParsePrefix(text)
			if wanted.IsValid() && subnet.Addr() != wanted {
				continue
			}
			at := slices.IndexFunc(port.GIDs, func(gid topology.GID) bool {
				address, _ := netip.ParseAddr(gid.Value)
				return gid.Type == "RoCE v2" && address.Unmap() == subnet.Addr()
			})
			if err == nil && subnet.Addr().Is4() && (at >= 0 || (link.InfiniBand && nic != nil && link.Function == nic.Address)) {
				if rail.Address, rail.subnet = subnet.Addr(), subnet; at >= 0 {
					rail.GIDIndex = port.GIDs[at].Index
				}
				return rail, nil
			}
		}
	}
	if port.LinkLayer == "InfiniBand" {
		return rail, nil
	}
	return rail, problem.New(fmt.Sprintf("%s on %s has no RoCE v2 GID for an IPv4 address", device.Name, like.Name), "give its interface an address")
}

// addGPU takes, of the nearest GPUs, the one that the fewest rails have taken.
func (r *Rail) addGPU(state *host.State, nic *topology.Device, wanted string, taken map[string]int) error {
	gpus := slices.DeleteFunc(state.Topology.GPUs(), func(gpu *topology.Device) bool { return gpu.Driver != "nvidia" || wanted == NoGPU })
	if wanted != "" && wanted != NoGPU {
		if gpus = slices.DeleteFunc(gpus, func(gpu *topology.Device) bool { return gpu != state.Find(wanted) }); len(gpus) == 0 {
			return problem.Input(fmt.Sprintf("%s has no GPU with NVIDIA's driver at %q", r.Name, wanted), "`hydra topo` lists its GPUs")
		}
	}
	if !r.Hardware {
		return nil
	}
	var gpu *topology.Device
	if len(gpus) > 0 {
		gpu = slices.MinFunc(gpus, func(a, b *topology.Device) int {
			return cmp.Or(topology.PathBetween(a, nic).Distance()-topology.PathBetween(b, nic).Distance(), taken[a.Address]-taken[b.Address])
		})
		r.GPU = gpu.Address
	}
	r.Card = r.Name + "/" + Card(nic)
	r.NICGbps, r.GPUGbps = Ceilings(nic, gpu)
	return nil
}

// Card is the same for the ports and VFs of one NIC.
func Card(nic *topology.Device) string {
	return cmp.Or(nic.PF, nic).Card()
}

// Ceilings returns what a NIC's PCIe link can carry, and its path to a GPU; 0 if
// unknown. They are the links' best, so that one which has trained low shows as slow.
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

// link is named by its device alone, so that it keeps its name when another port is down.
func link(from, to Rail) gpudirect.Link {
	label := gpudirect.Label{From: from.Name, To: to.Name, Network: from.Device, Transport: "softroce"}
	if from.Hardware && to.Hardware {
		label.Transport = "hardware"
	}
	return gpudirect.Link{Label: label, Ends: [2]gpudirect.Endpoint{from.Endpoint, to.Endpoint}}
}

// Loopback joins each rail to itself.
func Loopback(rails []Rail) (links []gpudirect.Link) {
	for _, rail := range rails {
		links = append(links, link(rail, rail))
	}
	return links
}

// Between joins rails of one subnet, in order. A rail with no such peer is not measured.
func Between(ours, theirs []Rail) ([]gpudirect.Link, error) {
	var links []gpudirect.Link
	theirs, peer, joined := slices.Clone(theirs), theirs[0].Name, false
	for _, rail := range ours {
		at := slices.IndexFunc(theirs, func(other Rail) bool { return rail.subnet.Contains(other.Address) })
		if at < 0 {
			alone := link(rail, rail)
			alone.To, alone.Settled = "", gpudirect.Unmeasured(gpudirect.NotMeasured, peer+" has no further RDMA port in this one's subnet", "give the two ports addresses in one subnet")
			links = append(links, alone)
			continue
		}
		links, joined = append(links, link(rail, theirs[at])), true
		theirs = slices.Delete(theirs, at, at+1)
	}
	if !joined {
		return nil, problem.New("no RDMA port here shares a subnet with one of "+peer, "give a port on each side an address in one subnet; on InfiniBand, on its IPoIB interface")
	}
	return links, nil
}
