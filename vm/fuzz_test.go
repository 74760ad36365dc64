package vm

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"libvirt.org/go/libvirtxml"

	"hydra/topology"
)

// FuzzDefinition takes the text as a domain's XML, and as a record to keep in one.
func FuzzDefinition(f *testing.F) {
	f.Add(`{"x":"</metadata>&]]>"}`)
	f.Add(`<domain xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
		<memory>1024</memory>
		<memtune><hard_limit>9</hard_limit></memtune>
		<metadata><hydra:lab xmlns:hydra="urn:hydra:lab:1" name="lab" vm="vm">{}</hydra:lab></metadata>
		<devices>
			<controller type="pci" model="pcie-root"/>
			<controller type="pci" index="1" model="pcie-root-port"><target hotplug="on"/></controller>
			<interface type="hostdev">
				<mac address="02:00:00:00:00:0A"/>
				<source><address type="pci" bus="0x3b" slot="0x02"/></source>
			</interface>
			<hostdev mode="subsystem" type="pci"><source><address bus="0xaf"/></source><address type="pci" bus="1"/></hostdev>
		</devices>
		<qemu:commandline><qemu:arg value="name=opt/ovmf/X-PciMmio64Mb,string=65536"/></qemu:commandline>
	</domain>`)
	f.Fuzz(func(t *testing.T, text string) {
		label := Label{Lab: "lab", VM: "vm", Record: text}
		metadata, err := label.marshal()
		got := parseLabel(&libvirtxml.DomainMetadata{XML: metadata})
		fitsXML := utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
		if err != nil || got == nil || got.Lab != "lab" || got.VM != "vm" || fitsXML && *got != label {
			t.Errorf("the label became %+v, %v", got, err)
		}

		definition, err := parseDefinition(text)
		if err != nil {
			return
		}
		domain := Domain{Label: parseLabel(definition.Metadata), Layout: layoutOf(definition)}
		domain.add(definition, func(f *Function) { f.Live = true })
		for _, function := range domain.Functions {
			if _, err := hostdev(function.Address, "no"); err != nil && topology.FullAddress(function.Address) != "" {
				t.Error(err)
			}
		}
		if free, _ := freePorts(text); free != nil && *free > len(definition.Devices.Controllers) {
			t.Errorf("%d ports are free on %d controllers", *free, len(definition.Devices.Controllers))
		}
	})
}
