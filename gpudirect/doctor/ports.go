package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"hydra/internal/base/optional"
	"hydra/internal/base/text"
	"hydra/internal/change/identity"
	"hydra/topology"
	"hydra/vf"
)

// rdmaPort is a port of an RDMA device. Its nic is nil if the device belongs to no PCI function.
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

// ports returns the RDMA ports to check, and reports it if the source shows none. It leaves out the ports of
// VFs, which follow their PF's.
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

var rdmaDriverCheck = Check{
	Code:    "rdma-driver",
	Passes:  "each RDMA NIC has an RDMA device",
	Symptom: "`No IB devices found`",
	Reads:   []string{moduleList, osRelease},
	run:     checkRDMADriver,
}

func checkRDMADriver(e *exam) {
	for _, nic := range e.hcas {
		switch {
		case vf.IsVFIO(nic.Driver):
		case e.lacks(topology.FactInterfaces) != "":
			e.unknown(nic.Address, e.unshown(e.lacks(topology.FactInterfaces)))
		case len(nic.RDMA) > 0 && e.Topology.RDMASupport(nic) == topology.RDMAPresent:
			e.pass(nic.Address, "%s", nic.RDMA[0].Name)
		case slices.ContainsFunc(e.Topology.RDMA, func(d *topology.RDMADevice) bool { return strings.Contains(d.Name, "bond") }):
			// The ports of a bond share one RDMA device.
		default:
			module := strings.TrimSuffix(cmp.Or(nic.Driver, "mlx5"), "_core") + "_ib"
			n := e.failIf(e.Role != Hypervisor, nic.Address, "an RDMA NIC has no RDMA device").
				because("its driver is %s", cmp.Or(nic.Driver, "none")).
				fix("sudo modprobe "+shellescape.Quote(module), e.install("rdma-core", "rdma-core"))
			if (module == "mlx5_ib" || module == "mlx4_ib") && !e.loaded(module) {
				n.repair(Repair{Kind: LoadModule, Target: module})
			}
		}
	}
}

var portStatesCheck = Check{
	Code:    "port-state",
	Passes:  "RDMA ports are active",
	Symptom: "`Port number 1 state is Down`",
	Reads: []string{
		"sys/class/infiniband/*/ports/*/phys_state",
		eachFunction + "sriov/*/{node,port,policy}",
		eachInterface + "{flags,type}",
		osRelease,
	},
	run: checkPortStates,
}

func checkPortStates(e *exam) {
	ports := e.ports()
	// Many servers have spare ports, so a port without a link fails only if no other is up.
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
		case !port.isInfiniBand() && port.nic != nil && optional.Or(e.isDown(port.nic), false):
			// The check pf-up reports the cause.
		case port.device.NodeGUID != "" && identity.IsZero(&port.device.NodeGUID):
			// The check vf-guid reports the cause.
		case port.isInfiniBand() && e.Role == Guest:
			e.fail(port.subject(), "an InfiniBand VF is not active").
				because("%s", evidence).
				fix(virtualizationFix, "# on the host: sudo hydra vf set PF INDEX --link-state auto")
		case port.isInfiniBand() && port.State != "DOWN":
			e.fail(port.subject(), "an InfiniBand link is up, and no subnet manager has activated it").because("%s", evidence).
				fix("# start one on the switch, or here:", e.install("opensm", "opensm")+" && sudo systemctl enable --now opensm")
		default:
			e.failIf(needed || (port.nic != nil && e.isRelied(port.nic)), port.subject(), "an RDMA port has no link").
				because("%s", evidence).
				fix("# check its cable and the switch's port, and that both ends speak " + port.LinkLayer)
		}
	}
}

// virtualizationFix is the advice for InfiniBand VFs that stay down. Upstream OpenSM has no virtual ports:
// https://github.com/linux-rdma/opensm/issues/22
const virtualizationFix = "# VFs need NVIDIA's subnet manager with `virt_enabled 2` in opensm.conf, " +
	"or virtualization on in the switch's; upstream OpenSM leaves them down"

// judgeVFPorts reports the VFs of an active InfiniBand port that are not active themselves.
func (e *exam) judgeVFPorts(pf rdmaPort) {
	if pf.nic == nil || !pf.isInfiniBand() {
		return
	}
	isInactive := func(p topology.RDMAPort) bool { return p.State != "" && !isActive(p) }
	var inactive, forcedDown []int
	for index, function := range vfsOf(pf.nic) {
		inSysfs := e.text(pciFile(pf.nic, fmt.Sprint("sriov/", index, "/policy")))
		policy := optional.Or(e.settingsOf(pf.nic)[index].LinkState, inSysfs)
		switch guid := e.guidOf(pf.nic, index); {
		case guid != "" && identity.IsZero(&guid):
			// The check vf-guid reports the cause.
		case policy == "disable" || policy == "Down":
			forcedDown = append(forcedDown, index)
		case len(function.RDMA) > 0 && slices.ContainsFunc(function.RDMA[0].Ports, isInactive):
			inactive = append(inactive, index)
		}
	}
	if forcedDown != nil {
		e.fail(pf.subject(), "InfiniBand VFs are set to keep their link down").because("%s of %s", text.Count(len(forcedDown), "VF"), pf).
			fix(fmt.Sprintf("for i in %s; do sudo hydra vf set %s $i --link-state auto; done", shellWords(forcedDown), pf.nic.Address))
	}
	if inactive != nil {
		e.fail(pf.subject(), "InfiniBand VFs are not active, although their PF is").
			because("%s of %s", text.Count(len(inactive), "VF"), pf).
			fix(virtualizationFix)
	}
}

var gidsCheck = Check{
	Code:    "gid",
	Passes:  "each RoCE port has a RoCE v2 GID for an address",
	Symptom: "`error 12`, `vendor err 129`; `ibv_modify_qp` times out",
	run:     checkGIDs,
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
			// A hypervisor's own port needs no address; its guests have them.
		case port.GIDs == nil || (len(routable) > 0 && routable[0].Type == ""):
			e.unknown(port.subject(), e.absent("sys/class/infiniband/*/ports/*/gid_attrs"))
		case len(routable) > 0:
			e.warn(port.subject(), "a RoCE port has only v1 GIDs for its addresses, which do not cross routers or reach SoftRoCE").
				because("%s", port).
				fix("# turn RoCE v2 on in the NIC's driver or firmware")
		default:
			netdev := shellescape.Quote(cmp.Or(port.GIDs[0].Netdev, "INTERFACE"))
			e.warn(port.subject(), "a RoCE port has only link-local GIDs, so a fixed index such as 3 is empty").
				because("%s has no IP address", port).
				fix("# give its interface an address: sudo ip address add ADDRESS/24 dev " + netdev)
		}
	}
}

var portErrorsCheck = Check{
	Code:    "port-errors",
	Passes:  "ports have counted few errors",
	Symptom: "Uneven speed; links that flap",
	Reads:   []string{eachPortsCounter + "{symbol_error,link_error_recovery,link_downed,port_rcv_errors,port_xmit_discards}"},
	run:     checkPortErrors,
}

func checkPortErrors(e *exam) {
	// A link goes down, and recovers, a few times as a machine or its switch starts.
	limits := []struct {
		counter string
		allowed uint64
	}{{"symbol_error", 10}, {"link_error_recovery", 3}, {"link_downed", 5}, {"port_rcv_errors", 10}, {"port_xmit_discards", 100}}
	for _, port := range only(e.ports(), func(p rdmaPort) bool { return !p.device.Software }) {
		var high []string
		readable := false
		for _, limit := range limits {
			value, err := strconv.ParseUint(e.portFile(port.device, port.RDMAPort, "counters/"+limit.counter), 10, 64)
			readable = readable || err == nil
			if err == nil && value > limit.allowed {
				high = append(high, fmt.Sprint(limit.counter, " ", value))
			}
		}
		switch {
		case high != nil:
			e.warn(port.subject(), "a port has counted errors").
				because("%s: %s", port, strings.Join(high, ", ")).
				fix("# if they go on rising, reseat or replace its cable")
		case readable:
			e.pass(port.subject(), "%s has few or none", port)
		default:
			e.unknown(port.subject(), e.absent("sys/class/infiniband/*/ports/*/counters"))
		}
	}
}
