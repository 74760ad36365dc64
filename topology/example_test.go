package topology_test

import (
	"fmt"
	"log"

	"hydra/topology"
)

// Read(os.DirFS("/")) gives the same for the machine that the program runs on.
func Example() {
	host, err := topology.ParseNCCL([]byte(`<system version="1"><cpu numaid="0">
		<pci busid="0000:21:00.0" class="0x060400">
			<pci busid="0000:23:00.0" class="0x030200"/>
			<pci busid="0000:24:00.0" class="0x020000"/>
		</pci></cpu>
		<cpu numaid="1"><pci busid="0000:82:00.0" class="0x020000"/></cpu></system>`))
	if err != nil {
		log.Fatal(err)
	}
	for _, gpu := range host.GPUs() {
		for _, nic := range host.NICs() {
			fmt.Println(gpu.Address, nic.Address, topology.PathBetween(gpu, nic))
		}
	}
	// Output:
	// 0000:23:00.0 0000:24:00.0 PIX
	// 0000:23:00.0 0000:82:00.0 SYS
}
