package vm

import (
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"libvirt.org/go/libvirtxml"
)

func TestUsersTextStaysTextInXML(t *testing.T) {
	const awkward = `/images/it's <a> "b" & c.qcow2`
	spec := Spec{
		Name: "lab-vm", CPUs: 2, Memory: 1 << 30, Base: Image{Path: awkward, Format: "raw"},
		Label:   Label{Lab: "lab", VM: "vm", Record: `{"x":"</metadata>&"}`},
		Bridges: []HostBridge{{Ports: []Port{{Functions: []string{"10000:3b:10.2"}}}}},
	}
	text, err := spec.XML()
	var domain libvirtxml.Domain
	if err != nil || domain.Unmarshal(text) != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	if got := domain.Devices.Disks[0].BackingStore.Source.File.File; got != awkward {
		t.Errorf("the image became %q", got)
	}
	if got := parseLabel(domain.Metadata); got == nil || *got != spec.Label {
		t.Errorf("the label became %+v", got)
	}
	if got := passedThrough(&domain); len(got) != 1 || got[0].address != "10000:3b:10.2" {
		t.Errorf("the function became %+v", got)
	}
	// Existing labs are found by this UUID, so it must never change.
	if domain.UUID != "910eb5b9-ab35-52af-926d-b1cb6f2f8834" {
		t.Errorf("the UUID is now %s", domain.UUID)
	}
}

func TestFunctionsAreFoundInBothForms(t *testing.T) {
	var domain libvirtxml.Domain
	if err := domain.Unmarshal(`<domain><devices>
		<interface type='hostdev'><source><address type='pci' bus='0x3b' slot='0x02' function='0x1'/></source></interface>
		<interface type='network'><source network='default'/></interface>
		<hostdev mode='subsystem' type='usb'><source><vendor id='0x1'/></source></hostdev>
		<hostdev mode='subsystem' type='pci'><source><address domain='0' bus='0xaf' slot='0' function='0'/></source></hostdev>
	</devices></domain>`); err != nil {
		t.Fatal(err)
	}
	if got := passedThrough(&domain); len(got) != 2 || got[0].address != "0000:af:00.0" || got[1].address != "0000:3b:02.1" {
		t.Errorf("got %+v", got)
	}
}

func TestTheURIChoosesTheSocket(t *testing.T) {
	for uri, want := range map[string][]string{
		"":                                  systemSockets,
		"qemu:///system":                    systemSockets,
		"qemu+unix:///system?mode=legacy":   {"/var/run/libvirt/libvirt-sock"},
		"qemu+unix:///system?mode=direct":   {"/var/run/libvirt/virtqemud-sock"},
		"qemu+unix:///system?socket=/tmp/s": {"/tmp/s"},
		"qemu:///session":                   nil,
		"qemu://other.test/system":          nil,
		"lxc:///system":                     nil,
	} {
		if got, err := socketsFor(uri); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q: got %v, %v", uri, got, err)
		}
	}
}

func TestAHungDaemonIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, daemon := net.Pipe()
		hungUp := make(chan error)
		go func() { _, err := io.Copy(io.Discard, daemon); hungUp <- err }()
		start := time.Now()
		_, err := connect(t.Context(), func() (net.Conn, error) { return ours, nil })
		if err == nil || !strings.Contains(err.Error(), "did not answer") || time.Since(start) != callLimit || <-hungUp != nil {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestFreePorts(t *testing.T) {
	const q35 = `<domain><devices>
		<controller type='pci' index='0' model='pcie-root'/>
		<controller type='pci' index='1' model='pcie-root-port'/>
		<controller type='pci' index='2' model='pcie-root-port'/>
		<controller type='pci' index='3' model='pcie-switch-upstream-port'><address type='pci' bus='0x02'/></controller>
		<controller type='pci' index='4' model='pcie-switch-downstream-port'><address type='pci' bus='0x03'/></controller>
		<controller type='pci' index='5' model='pcie-root-port'><target hotplug='off'/></controller>
		<disk><address type='drive' bus='4'/></disk>
		<hostdev><source><address bus='0x04'/></source><address type='pci' bus='0x01'/></hostdev>
	</devices></domain>`
	if free, err := freePorts(q35); err != nil || free == nil || *free != 1 {
		t.Errorf("got %v, %v", free, err)
	}
	const plainPCI = `<domain><devices><controller type='pci' index='0' model='pci-root'/></devices></domain>`
	if free, err := freePorts(plainPCI); free != nil || err != nil {
		t.Errorf("a plain PCI bus needs no ports; got %v, %v", free, err)
	}
}
