package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"hydra/internal/base/text"
	"hydra/internal/change/identity"
	"hydra/internal/host/software"
	"hydra/topology"
	"hydra/vf"
)

func totalVFs(nic *topology.Device) int {
	if nic.SRIOV == nil {
		return 0
	}
	return *cmp.Or(nic.SRIOV.TotalVFs, new(max(1, len(nic.SRIOV.VFs))))
}

func (e *exam) pfs() []*topology.Device {
	return only(e.nics, func(nic *topology.Device) bool {
		return totalVFs(nic) > 0 && e.goesByVFs(nic)
	})
}

func checkSRIOV(e *exam) {
	for _, nic := range e.nics {
		switch {
		case totalVFs(nic) > 0:
			e.pass(nic.Address, "%s has %d of %d VFs", nic.Address, len(vfsOf(nic)), totalVFs(nic))
		case !e.hasRDMA(nic) || vf.IsVFIO(nic.Driver) || e.goesWhole(nic):
		case e.lacks(topology.FactSRIOV) != "":
			e.unknown(nic.Address, e.lacks(topology.FactSRIOV))
		case e.Role == BareMetal:
			e.add(Pass, nic.Address, "SR-IOV is off, which bare metal does not need").because("it has no sriov_totalvfs, or that is 0")
		case nic.VendorID == topology.VendorMellanox:
			e.failIf(len(e.pfs()) == 0 || e.isRelied(nic), nic.Address, "SR-IOV is off in the NIC's firmware or the BIOS").because("it has no sriov_totalvfs, or that is 0").
				fixEach("sudo hydra vf firmware $d --set SRIOV_EN=on --set NUM_OF_VFS=8").fix("# and turn on SR-IOV in the BIOS").reboot()
		default:
			e.warn(nic.Address, "an RDMA NIC offers no VFs, so it can go to a VM only whole").because("it has no sriov_totalvfs, or that is 0").
				fix("# turn on SR-IOV in the BIOS and with the vendor's firmware tool").reboot()
		}
	}
}

func checkVFMemory(e *exam) {
	const firstAperture, afterApertures = 7, 13
	for _, pf := range e.pfs() {
		regions := e.regions(pf)
		apertures := regions[min(len(regions), firstAperture):min(len(regions), afterApertures)]
		switch log := e.logged(software.NoVFMemory, pf.Address); {
		case len(vfsOf(pf)) > 0:
			e.pass(pf.Address, "it has VFs")
		case log != "" || slices.ContainsFunc(apertures, region.isUnassigned):
			e.failIf(e.Role == Hypervisor, pf.Address, "the firmware left no address space for the NIC's VFs").because("%s", cmp.Or(log, "a VF aperture in its resource file has no address")).
				fix("# turn on SR-IOV and Above 4G Decoding in the BIOS, or:", e.kernelArguments("pci=realloc")).reboot()
		case !slices.ContainsFunc(apertures, func(r region) bool { return r.start != 0 }):
			e.unknown(pf.Address, e.unshown("its resource file shows no VF aperture"))
		default:
			e.pass(pf.Address, "its VF apertures have addresses")
		}
	}
}

// unshown gives a reason, unless the source has no files at all.
func (e *exam) unshown(reason string) string {
	if e.Files == nil {
		return e.absent("")
	}
	return reason
}

func checkVFBuses(e *exam) {
	const subordinateBus = 0x1a
	for _, pf := range e.pfs() {
		offset, hasOffset := e.number(pciFile(pf, "sriov_offset"))
		stride, _ := e.number(pciFile(pf, "sriov_stride"))
		var domain, bus, slot, function uint64
		_, _ = fmt.Sscanf(pf.Address, "%x:%x:%x.%x", &domain, &bus, &slot, &function)
		first := (bus<<8 | slot<<3 | function) + offset
		last := first + uint64(totalVFs(pf)-1)*stride
		var bridge []byte
		if pf.Parent != nil {
			bridge = e.bytes(pciFile(pf.Parent, "config"))
		}
		const summary = "some of the NIC's VFs would be out of their bridge's reach"
		switch log := e.logged(software.NoVFBus, fmt.Sprintf("%04x:%02x:", domain, bus)); {
		case log != "" && len(vfsOf(pf)) == 0:
			e.warn(pf.Address, summary).because("%s", log).fix("# turn on ARI in the BIOS, or:", e.kernelArguments("pci=assign-busses")).reboot()
		case len(vfsOf(pf)) == totalVFs(pf) || pf.Parent == nil:
			e.pass(pf.Address, "it has all its VFs, or is on a root bus")
		case !hasOffset:
			e.unknown(pf.Address, e.absent("sys/bus/pci/devices/*/sriov_offset"))
		case len(bridge) > subordinateBus && last>>8 > uint64(bridge[subordinateBus]):
			e.warn(pf.Address, summary).because("the last VF of %s would be on bus %02x, and its bridge ends at %02x", pf.Address, last>>8, bridge[subordinateBus]).
				fix("# turn on SR-IOV and ARI in the BIOS, or:", e.kernelArguments("pci=assign-busses")).reboot()
		case e.text(pciFile(pf, "ari_enabled")) == "0" && first>>8 == bus && last&0xff > 7 && e.Role != Guest && !e.isVirtual():
			e.warn(pf.Address, summary).because("ARI is off above %s, so only eight functions of its bus can be reached", pf.Address).fix("# turn on ARI forwarding in the BIOS").reboot()
		default:
			e.pass(pf.Address, "its last VF would be on bus %02x", last>>8)
		}
	}
}

func checkVectors(e *exam) {
	const manyCPUs = 200
	cpus := 0
	for _, node := range e.Topology.Nodes {
		cpus += len(node.CPUs)
	}
	for _, pf := range only(e.pfs(), func(pf *topology.Device) bool { return pf.Driver == "ice" }) {
		switch {
		case cpus == 0 || !e.showsModules():
			e.unknown(pf.Address, e.absent("sys/module"))
		case cpus >= manyCPUs && e.loaded("irdma") && len(vfsOf(pf)) == 0:
			e.warn(pf.Address, "ice and irdma take interrupt vectors for every CPU, and may leave none for VFs").because("the host has %d CPUs", cpus).
				fixEach("sudo devlink dev param set pci/$d name msix_vec_per_pf_max value 64 cmode driverinit && sudo devlink dev reload pci/$d").fix("# the reload interrupts the NIC's traffic")
		default:
			e.pass(pf.Address, "the host has %d CPUs", cpus)
		}
	}
}

// isDown says whether an Ethernet PF's interface is down, or nil if that is unknown.
func (e *exam) isDown(nic *topology.Device) *bool {
	if _, link := e.Network.Port(nic.Address); link != nil {
		return new(!link.Up)
	}
	if flags, err := strconv.ParseUint(e.netFile(nic, "flags"), 0, 64); err == nil {
		return new(flags&1 == 0)
	}
	return nil
}

func (e *exam) isInfiniBand(nic *topology.Device) bool {
	return e.State.IsInfiniBand(nic) || e.netFile(nic, "type") == "32"
}

func checkPFsUp(e *exam) {
	isUp := func(nic *topology.Device) bool { return e.isInfiniBand(nic) || !*cmp.Or(e.isDown(nic), new(true)) }
	for _, nic := range e.nics {
		switch down := e.isDown(nic); {
		// An InfiniBand port does not follow its IPoIB interface.
		case (totalVFs(nic) == 0 && !e.hasRDMA(nic)) || e.isInfiniBand(nic) || vf.IsVFIO(nic.Driver):
		case down == nil:
			e.unknown(nic.Address, e.absent("sys/class/net/*/flags"))
		case !*down:
			e.pass(nic.Address, "%s is up", e.ShortName(nic))
		case e.isPlaced():
			e.add(Pass, nic.Address, "`hydra up` will bring the PF up").because("%s is down", e.ShortName(nic))
		case len(vfsOf(nic)) == 0 && !e.isRelied(nic) && slices.ContainsFunc(e.hcas, isUp):
			e.add(Pass, nic.Address, "a spare port is down").because("%s is down, and no GPU or VF relies on it", e.ShortName(nic))
		default:
			e.failIf(len(vfsOf(nic)) > 0 || e.hasRDMA(nic), nic.Address, "a PF is down, so neither it nor its VFs carry traffic").because("%s is down", e.ShortName(nic)).
				fix("sudo ip link set dev " + shellescape.Quote(e.ShortName(nic)) + " up").repair(Repair{Kind: BringUp, Target: nic.Address})
		}
	}
}

func (e *exam) settingsOf(pf *topology.Device) map[int]vf.Settings {
	if port, _ := e.Network.Port(pf.Address); port != nil {
		return port.VFs
	}
	return nil
}

// guidOf prefers what the VF's own driver has, which is what RDMA uses.
func (e *exam) guidOf(pf *topology.Device, index int) string {
	// Either of an InfiniBand VF's two GUIDs being zero is as bad.
	if port := e.text(pciFile(pf, fmt.Sprint("sriov/", index, "/port"))); port != "" && identity.IsZero(&port) {
		return port
	}
	if set := e.settingsOf(pf)[index]; set.PortGUID != nil && identity.IsZero(set.PortGUID) && !identity.IsZero(set.NodeGUID) {
		return *set.PortGUID
	}
	if function := vfsOf(pf)[index]; len(function.RDMA) > 0 {
		return function.RDMA[0].NodeGUID
	}
	if text := e.text(pciFile(pf, fmt.Sprint("sriov/", index, "/node"))); text != "" {
		return text
	}
	if settings := e.settingsOf(pf)[index]; settings.NodeGUID != nil {
		return *settings.NodeGUID
	} else if !e.isInfiniBand(pf) && settings.MAC != nil {
		return *settings.MAC // the GUID follows from it
	}
	return ""
}

func numbers(indexes []int, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(indexes), "[]"), " ", separator)
}

// giveIdentities is a command that sets an address on each of these VFs.
func (e *exam) giveIdentities(pf *topology.Device, indexes []int) string {
	flag, address := "--mac", *identity.For(false, e.ID, pf.Address).MAC
	if e.isInfiniBand(pf) {
		flag, address = "--guid", *identity.For(true, e.ID, pf.Address).NodeGUID
	}
	return fmt.Sprintf(`for i in %s; do sudo hydra vf set %s $i %s %s$(printf %%02x:%%02x $((i/256)) $((i%%256))); done`, numbers(indexes, " "), pf.Address, flag, address[:len(address)-5])
}

func checkGUIDs(e *exam) {
	const summary = "VFs have a zero GUID, so the connection manager fails on them"
	for _, nic := range e.hcas {
		if len(nic.RDMA) > 0 && nic.RDMA[0].NodeGUID != "" && identity.IsZero(&nic.RDMA[0].NodeGUID) {
			e.fail(nic.Address, summary).because("%s has the node GUID %s", nic.RDMA[0].Name, nic.RDMA[0].NodeGUID).
				fix("# on the host, while no VM has the VF: sudo hydra vf set PF INDEX --guid GUID (on RoCE, --mac MAC)")
		} else if e.Role == Guest && len(nic.RDMA) > 0 && nic.RDMA[0].NodeGUID != "" {
			e.pass(nic.Address, "%s has the node GUID %s", nic.RDMA[0].Name, nic.RDMA[0].NodeGUID)
		}
		var zero, unknown []int
		for index := range vfsOf(nic) {
			if guid := e.guidOf(nic, index); guid == "" {
				unknown = append(unknown, index)
			} else if identity.IsZero(&guid) {
				zero = append(zero, index)
			}
		}
		switch total := len(vfsOf(nic)); {
		case zero != nil:
			e.fail(nic.Address, summary).because("%d of the %d VFs of %s, the first being %s", len(zero), total, e.ShortName(nic), vfsOf(nic)[zero[0]].Address).fix(e.giveIdentities(nic, zero))
		case unknown != nil:
			e.unknown(nic.Address, e.unshown("a VF without a host driver shows its GUID only over netlink"))
		case total == 0 && e.Role != Guest && e.lacks(topology.FactSRIOV) != "":
			e.unknown(nic.Address, e.lacks(topology.FactSRIOV))
		case e.Role != Guest:
			e.pass(nic.Address, "%s has %s", e.ShortName(nic), text.Count(total, "VF"))
		}
	}
}

// eachWithSettings visits the PFs that have VFs, or says why it cannot.
func (e *exam) eachWithSettings(visit func(pf *topology.Device, settings map[int]vf.Settings)) {
	for _, pf := range e.pfs() {
		if len(vfsOf(pf)) > 0 && e.Network == nil {
			e.unknown(pf.Address, "VF settings: "+cmp.Or(e.Unknown["network"], "not shown"))
		} else if len(vfsOf(pf)) > 0 {
			visit(pf, e.settingsOf(pf))
		}
	}
}

func checkMACs(e *exam) {
	e.eachWithSettings(func(pf *topology.Device, settings map[int]vf.Settings) {
		var unset []int
		for index := range vfsOf(pf) {
			if mac := settings[index].MAC; mac != nil && identity.IsZero(mac) {
				unset = append(unset, index)
			}
		}
		switch {
		// On an RDMA NIC, that is the cause of the zero GUID.
		case settings == nil || e.isInfiniBand(pf) || (e.hasRDMA(pf) && unset != nil && identity.IsZero(new(e.guidOf(pf, unset[0])))):
		case unset != nil:
			e.warn(pf.Address, "VFs have no MAC of their own, so they get a new one at each boot").
				because("%d of the %d VFs of %s", len(unset), len(vfsOf(pf)), e.ShortName(pf)).fix(e.giveIdentities(pf, unset))
		default:
			e.pass(pf.Address, "%s has %s", e.ShortName(pf), text.Count(len(vfsOf(pf)), "VF"))
		}
	})
}

func checkTrust(e *exam) {
	bonded := map[string]string{}
	if e.Network != nil {
		for _, link := range e.Network.Interfaces {
			for _, name := range link.Uppers {
				if upper := e.Network.Interface(name); upper != nil && upper.Kind == "bond" {
					bonded[link.Function] = link.Name + " is in the bond " + name
				}
			}
		}
	}
	e.eachWithSettings(func(pf *topology.Device, settings map[int]vf.Settings) {
		for index, function := range vfsOf(pf) {
			trust := settings[index].Trust
			log := e.logged(software.UntrustedVF, pf.Address)
			if !strings.Contains(log, fmt.Sprint("VF ", index, " ")) {
				log = ""
			}
			if evidence := cmp.Or(bonded[function.Address], log); trust != nil && !*trust && evidence != "" {
				e.warn(pf.Address, "an untrusted VF needs to change its MAC").because("%s", evidence).
					fix("# set the MAC through the PF or, if its user is trusted:", fmt.Sprintf("sudo hydra vf set %s %d --trust on --spoofchk off", pf.Address, index))
				return
			}
		}
		e.pass(pf.Address, "none is in a bond, and the kernel's log has no refusal")
	})
}

func checkReadBack(e *exam) {
	plain := func(guid string) []string {
		var octets []string
		for pair := range slices.Chunk([]byte(strings.ReplaceAll(guid, ":", "")), 2) {
			octets = append(octets, string(pair))
		}
		return octets
	}
	e.eachWithSettings(func(pf *topology.Device, settings map[int]vf.Settings) {
		if len(settings) == 0 {
			e.unknown(pf.Address, "the driver of "+e.ShortName(pf)+" does not report its VFs over netlink")
			return
		}
		for index, function := range vfsOf(pf) {
			set := settings[index].NodeGUID
			if identity.IsZero(set) || len(function.RDMA) == 0 || identity.IsZero(&function.RDMA[0].NodeGUID) || slices.Equal(plain(*set), plain(function.RDMA[0].NodeGUID)) {
				continue
			}
			e.warn(pf.Address, "a VF has another GUID than its PF reports: it was set after the driver bound, or in the wrong byte order").
				because("VF %d of %s is set to %s, and has %s", index, e.ShortName(pf), *set, function.RDMA[0].NodeGUID).
				fix(fmt.Sprintf("echo %s | sudo tee /%s /sys/bus/pci/drivers_probe", function.Address, pciFile(function, "driver/unbind")))
			return
		}
		e.pass(pf.Address, "%s reports %s", e.ShortName(pf), text.Count(len(settings), "VF"))
	})
}
