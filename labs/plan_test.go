package labs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"hydra/internal/fakehost"
	"hydra/internal/host"
	"hydra/labs/internal/labfile"
	"hydra/topology"
	"hydra/vm"
)

func labOf(t testing.TB, text string) *Lab {
	t.Helper()
	file, err := labfile.Parse("lab.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return &Lab{file: file}
}

func stateOf(t testing.TB, fake *fakehost.Host) *host.State {
	t.Helper()
	hardware, err := topology.Read(fake)
	if err != nil {
		t.Fatal(err)
	}
	return &host.State{Topology: hardware}
}

// asTheGuestSees rebuilds the guest's PCIe tree from a domain's XML. It returns the passed-through devices by
// their addresses on the host.
func asTheGuestSees(t *testing.T, spec vm.Spec) map[string]*topology.Device {
	t.Helper()
	var domain libvirtxml.Domain
	if text, err := spec.XML(); err != nil || domain.Unmarshal(text) != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	controllers := map[uint]*topology.Device{}
	below := func(address *libvirtxml.DomainAddress, name string) *topology.Device {
		above := controllers[*address.PCI.Bus]
		device := &topology.Device{Address: name, RootComplex: above.RootComplex, NUMANode: above.NUMANode}
		if above.Address != "" {
			device.Parent = above
		}
		return device
	}
	for _, controller := range domain.Devices.Controllers {
		if controller.Model == "pcie-expander-bus" {
			controllers[*controller.Index] = &topology.Device{RootComplex: fmt.Sprint(*controller.PCI.Target.BusNr)}
			if node := controller.PCI.Target.NUMANode; node != nil {
				controllers[*controller.Index].NUMANode = new(int(*node))
			}
		} else if controller.Address != nil {
			controllers[*controller.Index] = below(controller.Address, fmt.Sprint(*controller.Index))
		}
	}
	devices := map[string]*topology.Device{}
	for _, device := range domain.Devices.Hostdevs {
		source := device.SubsysPCI.Source.Address
		address := fmt.Sprintf("%04x:%02x:%02x.%x", *source.Domain, *source.Bus, *source.Slot, *source.Function)
		devices[address] = below(device.Address, address)
	}
	return devices
}

// fitsAndIsMirrored checks that a host's draft can be planned. It then gives one VM the host's GPUs and NICs, and
// checks that the paths between them are the same in the guest.
func fitsAndIsMirrored(t *testing.T, state *host.State) {
	t.Helper()
	text, err := draftFor(state)
	if err != nil {
		t.Fatal(err)
	}
	gpus := state.Topology.GPUs()
	if plan, err := labOf(t, text).planOn(state, nil); err != nil || !strings.Contains(text, "{gpus: ") {
		t.Fatalf("%v, %+v\n%s", err, plan, text)
	}
	nics := []string{"{network: slow}"}
	for _, nic := range state.Topology.NICs() {
		if nic.IOMMUGroup == nil && (nic.SRIOV == nil || len(nic.SRIOV.VFs) == 0) && len(nics) < 16 {
			nics = append(nics, "{network: fast, whole: yes, pf: '"+nic.Address+"'}")
		}
	}
	const oneVM = `name: lab
networks: {fast: {subnet: 10.0.0.0/24}, slow: {subnet: 10.1.0.0/24, device: virtio}}
vms: {vm: {image: os, gpus: %d, nics: [%s]}}`
	plan, err := labOf(t, fmt.Sprintf(oneVM, min(len(gpus), 16), strings.Join(nics, ","))).planOn(state, nil)
	if err != nil {
		t.Fatal(err)
	}
	seen := asTheGuestSees(t, plan.domains[0])
	for _, gpu := range gpus[:min(len(gpus), 16)] {
		for _, other := range slices.Concat(gpus, state.Topology.NICs()) {
			if seen[other.Address] == nil {
				continue
			}
			got, want := topology.PathBetween(seen[gpu.Address], seen[other.Address]), topology.PathBetween(gpu, other)
			merged := got == topology.PHB && want == topology.NODE && strings.Contains(fmt.Sprint(plan.Notes), "more host bridges")
			if got != want && want != "" && !merged {
				t.Errorf("%s to %s is %q on the host and %q in the guest", gpu.Address, other.Address, want, got)
			}
		}
	}
}

func TestGuestsHaveTheirHostsPaths(t *testing.T) {
	fitsAndIsMirrored(t, stateOf(t, fakehost.TwoGPUs()))
	fitsAndIsMirrored(t, stateOf(t, fakehost.Rails(8, 2, false)))
}

func TestGuestsOfRealMachinesHaveTheirHostsPaths(t *testing.T) {
	names, _ := filepath.Glob(fakehost.Corpus(t, "*/*"))
	for _, name := range names {
		if state, err := captured(name, nil); err == nil && len(state.Topology.GPUs()) > 0 {
			t.Run(filepath.Base(name), func(t *testing.T) { fitsAndIsMirrored(t, state) })
		}
	}
}

func TestTheDraftRequiresOnlyWhatTheHostHas(t *testing.T) {
	for want, fake := range map[string]*fakehost.Host{
		"\n  require: gpudirect": fakehost.Rails(4, 2, false), "\n  # require: gpudirect": fakehost.TwoGPUs(),
	} {
		if text, err := draftFor(stateOf(t, fake)); err != nil || !strings.Contains(text, want) {
			t.Errorf("want %q, got %v\n%s", want, err, text)
		}
	}
}

func TestTheEightRailExampleGetsEightSwitches(t *testing.T) {
	text, _ := os.ReadFile("examples/hgx.yaml")
	plan, err := labOf(t, string(text)).planOn(stateOf(t, fakehost.Rails(8, 2, false)), nil)
	if err != nil {
		t.Fatal(err)
	}
	xml, _ := plan.DomainXML("node")
	anyFar := slices.ContainsFunc(plan.Placement, func(p Placement) bool { return p.Path != "PIX" })
	if len(plan.Placement) != 8 || anyFar || strings.Count(xml, "upstream-port") != 8 {
		t.Errorf("%+v\n%s", plan.Placement, xml)
	}
}

func TestPlaceholderVFsAreThoseInTheXML(t *testing.T) {
	const text = `name: lab
networks: {fast: {subnet: 10.0.0.0/24}, slow: {subnet: 10.1.0.0/24, device: virtio}}
defaults: {image: os, gpus: 1}
vms: {with: {nics: fast}, without: {nics: slow}}`
	const capture = `<system version="1"><cpu numaid="0"><pci busid="0000:21:00.0" class="0x060400">
		<pci busid="0000:23:00.0" class="0x030200"/><pci busid="0000:24:00.0" class="0x020000"/>
		<pci busid="0000:25:00.0" class="0x030200"/>
	</pci></cpu></system>`
	plan, err := labOf(t, text).PlanFrom("-", strings.NewReader(capture))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"with": true, "lab-with": true, "without": false, "unknown": false} {
		xml, _ := plan.DomainXML(name)
		if got := plan.HasPlaceholderVFs(name); got != want || strings.Contains(xml, `domain="0xffff"`) != want {
			t.Errorf("%s: got %v, want %v\n%s", name, got, want, xml)
		}
	}
}
