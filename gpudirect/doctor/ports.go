package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"hydra/internal/base/text"
	"hydra/internal/change/identity"
	"hydra/topology"
	"hydra/vf"
)

// rdmaPort is a port of a PF or, with no nic, of a software device.
type rdmaPort struct {
	topology.RDMAPort
	device *topology.RDMADevice
	nic    *topology.Device
}

func (p rdmaPort) subject() string {
	if p.nic != nil {
		return p.nic.Address
	}
	return p.device.Name
}

func (p rdmaPort) String() string { return fmt.Sprintf("%s port %d", p.device.Name, p.Number) }

func (p rdmaPort) isInfiniBand() bool { return p.LinkLayer == "InfiniBand" }

// ports leaves out those of VFs, which follow their PF's.
func (e *exam) ports() (ports []rdmaPort) {
	if reason := e.lacks(topology.FactInterfaces); reason != "" && len(e.hcas) > 0 {
		e.unknown(wholeHost, e.unshown(reason))
	}
	owners := e.Topology.RDMAOwners()
	for _, device := range e.Topology.RDMA {
		if nic := owners[device]; slices.Contains(e.nics, nic) || (nic == nil && !e.isPlaced()) {
			for _, port := range device.Ports {
				ports = append(ports, rdmaPort{port, device, nic})
			}
		}
	}
	return ports
}

func checkRDMADriver(e *exam) {
	for _, nic := range e.hcas {
		switch {
		case vf.IsVFIO(nic.Driver):
		case e.lacks(topology.FactInterfaces) != "":
			e.unknown(nic.Address, e.unshown(e.lacks(topology.FactInterfaces)))
		case len(nic.RDMA) > 0:
			e.pass(nic.Address, "%s", nic.RDMA[0].Name)
		// The ports of a bond share one RDMA device.
		case slices.ContainsFunc(e.Topology.RDMA, func(d *topology.RDMADevice) bool { return strings.Contains(d.Name, "bond") }):
		default:
			module := strings.TrimSuffix(cmp.Or(nic.Driver, "mlx5"), "_core") + "_ib"
			n := e.failIf(e.Role != Hypervisor, nic.Address, "an RDMA NIC has no RDMA device").because("its driver is %s", cmp.Or(nic.Driver, "none")).
				fix("sudo modprobe "+shellescape.Quote(module), e.install("rdma-core", "rdma-core"))
			if (module == "mlx5_ib" || module == "mlx4_ib") && !e.loaded(module) {
				n.repair(Repair{Kind: LoadModule, Target: module})
			}
		}
	}
}

func checkPortStates(e *exam) {
	ports := e.ports()
	// Many servers have spare ports, so one without a cable is grave only if no other is up.
	needed := e.isPlaced() || !slices.ContainsFunc(ports, func(p rdmaPort) bool { return isActive(p.RDMAPort) && !p.device.Software })
	for _, port := range ports {
		physical := cmp.Or(e.portFile(port.device, port.RDMAPort, "phys_state"), "not shown")
		evidence := fmt.Sprintf("%s is %s; its physical state is %s", port, port.State, physical)
		switch {
		case port.State == "":
			e.unknown(port.subject(), e.absent("sys/class/infiniband/*/ports/*/state"))
		case isActive(port.RDMAPort):
			e.pass(port.subject(), "%s is active", port)
			e.judgeVFPorts(port)
		case !port.isInfiniBand() && port.nic != nil && *cmp.Or(e.isDown(port.nic), new(false)):
			// Its interface being down is the cause.
		case port.device.NodeGUID != "" && identity.IsZero(&port.device.NodeGUID):
			// So is a zero GUID.
		case port.isInfiniBand() && e.Role == Guest:
			e.fail(port.subject(), "an InfiniBand VF is not active").because("%s", evidence).fix(virtualizationFix, "# on the host: sudo hydra vf set PF INDEX --link-state auto")
		case port.isInfiniBand() && port.State != "DOWN":
			e.fail(port.subject(), "an InfiniBand link is up, and no subnet manager has activated it").because("%s", evidence).
				fix("# start one on the switch, or here:", e.install("opensm", "opensm")+" && sudo systemctl enable --now opensm")
		default:
			e.failIf(needed || (port.nic != nil && e.isRelied(port.nic)), port.subject(), "an RDMA port has no link").because("%s", evidence).fix("# check its cable and the switch's port, and that both ends speak " + port.LinkLayer)
		}
	}
}

const virtualizationFix = "# VFs need NVIDIA's subnet manager with `virt_enabled 2` in opensm.conf, or virtualization on in the switch's; upstream OpenSM leaves them down"

func (e *exam) judgeVFPorts(pf rdmaPort) {
	if pf.nic == nil || !pf.isInfiniBand() {
		return
	}
	var inactive, forcedDown []int
	for index, function := range vfsOf(pf.nic) {
		policy := *cmp.Or(e.settingsOf(pf.nic)[index].LinkState, new(e.text(pciFile(pf.nic, fmt.Sprint("sriov/", index, "/policy")))))
		// A zero GUID is a cause of its own.
		switch guid := e.guidOf(pf.nic, index); {
		case guid != "" && identity.IsZero(&guid):
		case policy == "disable" || policy == "Down":
			forcedDown = append(forcedDown, index)
		case len(function.RDMA) > 0 && slices.ContainsFunc(function.RDMA[0].Ports, func(p topology.RDMAPort) bool { return p.State != "" && !isActive(p) }):
			inactive = append(inactive, index)
		}
	}
	if forcedDown != nil {
		e.fail(pf.subject(), "InfiniBand VFs are set to keep their link down").because("%s of %s", text.Count(len(forcedDown), "VF"), pf).
			fix(fmt.Sprintf("for i in %s; do sudo hydra vf set %s $i --link-state auto; done", numbers(forcedDown, " "), pf.nic.Address))
	}
	if inactive != nil {
		e.fail(pf.subject(), "InfiniBand VFs are not active, although their PF is").because("%s of %s", text.Count(len(inactive), "VF"), pf).fix(virtualizationFix)
	}
}

func checkGIDs(e *exam) {
	for _, port := range e.ports() {
		routable := only(port.GIDs, func(gid topology.GID) bool { return !strings.HasPrefix(gid.Value, "fe80") })
		at := slices.IndexFunc(routable, func(gid topology.GID) bool { return gid.Type == "RoCE v2" })
		switch {
		case port.LinkLayer != "Ethernet" || !isActive(port.RDMAPort) || strings.HasPrefix(port.device.Name, "siw"):
		case at >= 0:
			e.pass(port.subject(), "%s: use GID index %d", port, routable[at].Index)
		case e.Role == Hypervisor && !port.device.Software:
			// Its guests have the addresses.
		case port.GIDs == nil || (len(routable) > 0 && routable[0].Type == ""):
			e.unknown(port.subject(), e.absent("sys/class/infiniband/*/ports/*/gid_attrs"))
		case len(routable) > 0:
			e.warn(port.subject(), "a RoCE port has only v1 GIDs for its addresses, which do not cross routers or reach SoftRoCE").because("%s", port).
				fix("# turn RoCE v2 on in the NIC's driver or firmware")
		default:
			e.warn(port.subject(), "a RoCE port has only link-local GIDs, so a fixed index such as 3 is empty").because("%s has no IP address", port).
				fix("# give its interface an address: sudo ip address add ADDRESS/24 dev " + shellescape.Quote(cmp.Or(port.GIDs[0].Netdev, "INTERFACE")))
		}
	}
}

func checkPortErrors(e *exam) {
	// A link goes down, and recovers, a few times as a machine or its switch starts.
	limits := []struct {
		counter string
		most    uint64
	}{{"symbol_error", 10}, {"link_error_recovery", 3}, {"link_downed", 5}, {"port_rcv_errors", 10}, {"port_xmit_discards", 100}}
	for _, port := range only(e.ports(), func(p rdmaPort) bool { return !p.device.Software }) {
		var high []string
		readable := false
		for _, limit := range limits {
			value, err := strconv.ParseUint(e.portFile(port.device, port.RDMAPort, "counters/"+limit.counter), 10, 64)
			if readable = readable || err == nil; err == nil && value > limit.most {
				high = append(high, fmt.Sprint(limit.counter, " ", value))
			}
		}
		switch {
		case high != nil:
			e.warn(port.subject(), "a port has counted errors").because("%s: %s", port, strings.Join(high, ", ")).fix("# if they go on rising, reseat or replace its cable")
		case readable:
			e.pass(port.subject(), "%s has few or none", port)
		default:
			e.unknown(port.subject(), e.absent("sys/class/infiniband/*/ports/*/counters"))
		}
	}
}

func (e *exam) mtuOf(device *topology.Device) int {
	mtu, _ := strconv.Atoi(e.netFile(device, "mtu"))
	return mtu
}

// subnetsOf takes a NIC's addresses from netlink or, lacking that, from its GIDs as /24s.
func (e *exam) subnetsOf(nic *topology.Device) (subnets []netip.Prefix) {
	if _, link := e.Network.Port(nic.Address); link != nil {
		for _, address := range link.Addresses {
			if subnet, err := netip.ParsePrefix(address); err == nil {
				subnets = append(subnets, subnet.Masked())
			}
		}
		return subnets
	}
	for _, device := range nic.RDMA {
		for _, port := range device.Ports {
			for _, gid := range port.GIDs {
				if address, err := netip.ParseAddr(gid.Value); err == nil && address.Is4In6() {
					subnets = append(subnets, netip.PrefixFrom(address.Unmap(), 24).Masked())
				}
			}
		}
	}
	return subnets
}

// neighbours returns, for each RDMA NIC, the first other one in a subnet of its own.
func (e *exam) neighbours() map[*topology.Device]*topology.Device {
	firstIn, found := map[netip.Prefix]*topology.Device{}, map[*topology.Device]*topology.Device{}
	for _, nic := range e.hcas {
		for _, subnet := range e.subnetsOf(nic) {
			if first := firstIn[subnet]; first == nil {
				firstIn[subnet] = nic
			} else if first != nic {
				found[nic], found[first] = first, cmp.Or(found[first], nic)
			}
		}
	}
	return found
}

func checkMTU(e *exam) {
	neighbours := e.neighbours()
	for _, nic := range only(e.nics, func(nic *topology.Device) bool {
		return (e.hasRDMA(nic) || len(vfsOf(nic)) > 0) && !vf.IsVFIO(nic.Driver)
	}) {
		mtu, name, peer := e.mtuOf(nic), e.ShortName(nic), neighbours[nic]
		larger := slices.IndexFunc(vfsOf(nic), func(function *topology.Device) bool { return e.mtuOf(function) > mtu })
		set := func(mtu int) string {
			return fmt.Sprintf("sudo ip link set dev %s mtu %d", shellescape.Quote(name), mtu)
		}
		switch {
		case mtu == 0 && e.isInfiniBand(nic):
		case mtu == 0:
			e.unknown(nic.Address, e.absent("sys/class/net/*/mtu"))
		case larger >= 0 && !e.isInfiniBand(nic):
			function := vfsOf(nic)[larger]
			e.warn(nic.Address, "a VF has a larger MTU than its PF, so its large frames are dropped").
				because("%s has %d, and %s has %d", function.Netdevs[0], e.mtuOf(function), name, mtu).fix(set(e.mtuOf(function)))
		case peer != nil && e.mtuOf(peer) != 0 && e.mtuOf(peer) < mtu:
			e.warn(nic.Address, "ports in one subnet have different MTUs").because("%s has %d, and %s has %d", name, mtu, e.ShortName(peer), e.mtuOf(peer)).fix(set(e.mtuOf(peer)))
		default:
			e.pass(nic.Address, "%s has %d; its peers and the switch must have the same", name, mtu)
		}
	}
}

func checkIPoIB(e *exam) {
	const datagramMost = 4092
	for _, nic := range only(e.hcas, e.isInfiniBand) {
		switch mode, mtu, name := e.netFile(nic, "mode"), e.mtuOf(nic), e.ShortName(nic); {
		case len(nic.Netdevs) == 0:
		case mode == "" || mtu == 0:
			e.unknown(nic.Address, e.absent("sys/class/net/*/mode"))
		case mode == "connected" && mtu <= datagramMost:
			e.warn(nic.Address, "IPoIB is in connected mode with a small MTU, which is slower than either mode should be").because("%s has the MTU %d", name, mtu).
				fix("sudo ip link set dev " + shellescape.Quote(name) + " mtu 65520")
		case mode == "datagram" && mtu > datagramMost:
			e.warn(nic.Address, "IPoIB's MTU is larger than datagram mode can carry").because("%s has the MTU %d", name, mtu).fix("sudo ip link set dev " + shellescape.Quote(name) + " mtu 2044")
		default:
			e.pass(nic.Address, "%s is in %s mode with the MTU %d", name, mode, mtu)
		}
	}
}

func checkSubnets(e *exam) {
	neighbours := e.neighbours()
	for _, nic := range e.hcas {
		setting := func(name string) (most uint64, known bool) {
			all, hasAll := e.number("proc/sys/net/ipv4/conf/all/" + name)
			own, hasOwn := e.number("proc/sys/net/ipv4/conf/" + e.ShortName(nic) + "/" + name)
			return max(all, own), hasAll || hasOwn
		}
		ignore, known := setting("arp_ignore")
		filter, _ := setting("arp_filter")
		switch peer := neighbours[nic]; {
		case len(e.subnetsOf(nic)) == 0:
		case peer == nil:
			e.pass(nic.Address, "%s has a subnet to itself", e.ShortName(nic))
		case !known:
			e.unknown(nic.Address, e.absent("proc/sys/net/ipv4/conf"))
		case ignore == 0 && filter == 0:
			e.warn(nic.Address, "ports share a subnet and answer ARP for each other, so traffic can take the wrong one").
				because("%s and %s are in %s, with arp_ignore 0", e.ShortName(nic), e.ShortName(peer), e.subnetsOf(nic)[0]).
				fix("# give each port a subnet of its own; or add source routes, and:", "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2")
		default:
			e.pass(nic.Address, "%s shares one, and answers only for itself", e.ShortName(nic))
		}
	}
}
