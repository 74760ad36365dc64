// Command writehost writes a made-up GPU server's sysfs to a folder, for scripts/bench.
package main

import (
	"flag"
	"log"

	"hydra/internal/fakehost"
)

func main() {
	rails := flag.Int("rails", 8, "GPU and NIC pairs")
	vfs := flag.Int("vfs", 127, "VFs of each NIC")
	rdma := flag.Bool("rdma-vfs", false, "give each VF an RDMA device")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: writehost [flags] FOLDER")
	}
	if err := fakehost.Rails(*rails, *vfs, *rdma).Save(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}
