package vm_test

import (
	"fmt"
	"log"
	"regexp"

	"hydra/vm"
)

// A GPU and a VF share a switch in this guest. Conn.Define takes the same Spec.
func Example() {
	shared := vm.Port{Switch: []vm.Port{{Functions: []string{"0000:23:00.0"}}, {Functions: []string{"0000:24:00.2"}}}}
	spec := vm.Spec{
		Name: "train-vm1", Label: vm.Label{Lab: "train", VM: "vm1"}, CPUs: 4, Memory: 8 << 30,
		Disk: "vm1.qcow2", Base: vm.Image{Path: "debian-13.qcow2", Format: "qcow2"}, Seed: "vm1.iso",
		Bridges: []vm.HostBridge{{Bus: 0x80, Ports: []vm.Port{shared}}},
	}
	domain, err := spec.XML()
	if err != nil {
		log.Fatal(err)
	}
	for _, part := range regexp.MustCompile(`pcie-(expander|switch)[a-z-]+`).FindAllString(domain, -1) {
		fmt.Println(part)
	}
	// Output:
	// pcie-expander-bus
	// pcie-switch-upstream-port
	// pcie-switch-downstream-port
	// pcie-switch-downstream-port
}
