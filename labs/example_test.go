package labs_test

import (
	"fmt"
	"log"
	"strings"

	"hydra/labs"
)

// This example places a lab on a captured machine. Plan and Up place it on the machine that the program runs on.
func Example() {
	const capture = `<system version="1"><cpu numaid="0">
		<pci busid="0000:21:00.0" class="0x060400">
			<pci busid="0000:23:00.0" class="0x030200"/><pci busid="0000:24:00.0" class="0x020000"/>
		</pci>
		<pci busid="0000:41:00.0" class="0x060400">
			<pci busid="0000:43:00.0" class="0x030200"/><pci busid="0000:44:00.0" class="0x020000"/>
		</pci></cpu></system>`
	lab, err := labs.Load("examples/gpudirect.yaml")
	if err != nil {
		log.Fatal(err)
	}
	plan, err := lab.PlanFrom("-", strings.NewReader(capture))
	if err != nil {
		log.Fatal(err)
	}
	for _, placed := range plan.Placement {
		fmt.Println(placed.VM, placed.GPU, placed.NIC, placed.Path)
	}
	// Output:
	// vm1 0000:23:00.0 0000:24:00.0 PIX
	// vm2 0000:43:00.0 0000:44:00.0 PIX
}
