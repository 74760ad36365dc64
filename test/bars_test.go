//go:build rig

package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"libvirt.org/go/libvirtxml"

	"hydra/internal/fakehost"
	"hydra/internal/host/capture"
	"hydra/test/internal/testhost"
	"hydra/topology"
)

// A capture does not tell the BAR of a VF that is yet to be made. The test gives it as much
// as the PF has in this capture.
const unmadeVFBytes = 32 << 20

func TestBARsAreAssignedOnDebian12(t *testing.T) { assignsEveryBAR(t, sandboxOf(t, "debian-12"), "9.") }
func TestBARsAreAssignedOnDebian13(t *testing.T) {
	assignsEveryBAR(t, sandboxOf(t, "debian-13"), "11.")
}

// eightGPUHost returns the recorded 8×H100 host, or a generated one where there are no recordings.
func eightGPUHost(t *testing.T) string {
	t.Helper()
	for _, source := range fakehost.Captures() {
		if filepath.Base(source) == "dell-8xh100-cx7.vvv.txt" {
			return source
		}
	}
	generated := t.TempDir()
	if err := fakehost.Rails(8, 2, false).Save(generated); err != nil {
		t.Fatal(err)
	}
	return generated
}

func assignsEveryBAR(t *testing.T, h *testhost.Host, libvirtVersion string) {
	h.Says(t, "libvirtd --version", "(libvirt) "+libvirtVersion)
	source := eightGPUHost(t)
	opened, err := capture.Open(source, nil)
	if err != nil {
		t.Fatal(err)
	}
	recorded, err := opened.State()
	if err != nil {
		t.Fatal(err)
	}
	planned := domainsFor(t, "../labs/examples/hgx.yaml", source)[0]
	h.Write(t, "/tmp/planned.xml", planned)
	h.Run(t, "virt-xml-validate /tmp/planned.xml domain")

	var domain libvirtxml.Domain
	if err := domain.Unmarshal(planned); err != nil {
		t.Fatal(err)
	}
	emulate(&domain)
	want := standInForHostdevs(&domain, recorded.Topology)
	if gpus := len(want) - len(slices.DeleteFunc(slices.Clone(want), func(size uint64) bool { return size >= 64<<30 })); gpus != 8 {
		t.Fatalf("%s has %d GPUs with a large BAR", source, gpus)
	}
	boot(t, h, &domain)

	// Each line of a resource file is a BAR's start, end and flags. BAR 2 is the stand-in's memory.
	var got []uint64
	const readBARs = `cd /sys/bus/pci/devices; for device in $(grep -l 0x1110 */device); do sed -n 3p ${device%/*}/resource; done`
	for line := range strings.Lines(h.Guest(t, domain.Name, readBARs).Stdout) {
		const unset = 0x20000000 // the kernel's IORESOURCE_UNSET
		var start, end, flags uint64
		if _, err := fmt.Sscan(line, &start, &end, &flags); err != nil || start == 0 || flags&unset != 0 {
			t.Errorf("a BAR is not assigned: %s", line)
		}
		got = append(got, end-start+1)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("the guest has BARs of\n%v bytes, and the host\n%v", got, want)
	}
	failures := h.Guest(t, domain.Name,
		`dmesg | grep -E 'BAR [0-9].*(no space|can.t assign|failed to assign|can.t claim)'`).Stdout
	if failures != "" {
		t.Errorf("the guest's kernel says:\n%s", failures)
	}
	if firmware := h.Guest(t, domain.Name, "ls -d /sys/firmware/efi"); firmware.ExitCode != 0 {
		t.Errorf("the guest did not boot by UEFI: %s", firmware)
	}
	t.Logf("%s: all %d BARs of %s are assigned",
		h.Run(t, "virsh version | sed -n 's/^Using library: //p; s/^Running hypervisor: //p' | xargs"),
		len(got), filepath.Base(source))
}

// emulate makes a domain small enough for the sandbox. Its firmware, its PCI window and its buses stay.
func emulate(domain *libvirtxml.Domain) {
	domain.Type, domain.CPU.Mode = "qemu", "maximum"
	domain.CPU.MaxPhysAddr = &libvirtxml.DomainCPUMaxPhysAddr{Mode: "emulate", Bits: 46}
	domain.CPUTune, domain.NUMATune, domain.QEMUOverride, domain.CPU.Topology = nil, nil, nil, nil
	const nodeKiB = 512 << 10
	nodes := 1
	if numa := domain.CPU.Numa; numa != nil {
		nodes = len(numa.Cell)
		for i := range numa.Cell {
			numa.Cell[i].CPUs, numa.Cell[i].Memory, numa.Cell[i].Unit = fmt.Sprint(i), nodeKiB, "KiB"
		}
	}
	domain.VCPU = &libvirtxml.DomainVCPU{Value: uint(nodes)}
	domain.Memory.Value = uint(nodes * nodeKiB)
}

// standInForHostdevs puts a shared-memory device in the place of each passed-through one, and
// returns their sizes in order. Such a device has one large BAR, so each BAR becomes a function.
func standInForHostdevs(domain *libvirtxml.Domain, host *topology.Host) (sizes []uint64) {
	for _, hostdev := range domain.Devices.Hostdevs {
		from, bus := hostdev.SubsysPCI.Source.Address, *hostdev.Address.PCI.Bus
		bars := []topology.BAR{{Bytes: unmadeVFBytes}}
		if device := host.Device(fmt.Sprintf("%04x:%02x:%02x.%x", *from.Domain, *from.Bus, *from.Slot, *from.Function)); device != nil {
			bars = device.BARs
		}
		for function, bar := range bars {
			id := fmt.Sprint("bar", len(sizes))
			for _, argument := range []string{
				"-object", fmt.Sprintf(`{"qom-type":"memory-backend-ram","id":%q,"size":%d,"reserve":false}`, id, bar.Bytes),
				"-device", fmt.Sprintf(`{"driver":"ivshmem-plain","memdev":%q,"bus":"pci.%d","addr":"0.%d","multifunction":true}`, id, bus,
					function),
			} {
				domain.QEMUCommandline.Args = append(domain.QEMUCommandline.Args, libvirtxml.DomainQEMUCommandlineArg{Value: argument})
			}
			sizes = append(sizes, bar.Bytes)
		}
	}
	domain.Devices.Hostdevs = nil
	slices.Sort(sizes)
	return sizes
}

// boot starts a domain on the quick guest's disk, with UEFI loading its kernel, and waits for its agent.
func boot(t *testing.T, h *testhost.Host, domain *libvirtxml.Domain) {
	t.Helper()
	const disk = "/var/tmp/bars.qcow2"
	domain.Devices.Interfaces = nil
	domain.Devices.Disks = domain.Devices.Disks[:1]
	domain.Devices.Disks[0].Source.File.File, domain.Devices.Disks[0].BackingStore = disk, nil
	domain.OS.Kernel, domain.OS.Initrd = "/boot/quick/vmlinuz", "/boot/quick/initrd"
	domain.OS.Cmdline = "root_disk=/dev/vda1 console=ttyS0 quiet no_timer_check"
	text, err := domain.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	h.Write(t, "/tmp/domain.xml", text)
	h.Run(t, "cp /var/lib/libvirt/images/quick.qcow2 "+disk+"; virsh define --validate /tmp/domain.xml")
	t.Cleanup(func() { h.Run(t, "virsh destroy "+domain.Name+" || true; virsh undefine --nvram "+domain.Name) })
	h.Run(t, "virsh start "+domain.Name+"; await 'sleep 1; virsh dumpxml "+domain.Name+" | grep state=.connected' 600 ||"+
		"{ tail -n 30 /var/log/libvirt/qemu/"+domain.Name+"-console.log; false; }")
}
