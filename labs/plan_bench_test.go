package labs

import (
	"fmt"
	"testing"

	"hydra/internal/fakehost"
)

// BenchmarkPlan plans a lab that takes all of a host's GPUs, two for each VM. Each GPU has a NIC with eight VFs.
func BenchmarkPlan(b *testing.B) {
	for _, gpus := range []int{8, 16, 32, 64} {
		text := "name: lab\nnetworks: {rdma: {subnet: 10.0.0.0/24}}\ndefaults: {image: os, gpus: 2}\nvms:\n"
		for vm := range gpus / 2 {
			text += fmt.Sprintf("  vm%d:\n", vm)
		}
		fake := fakehost.Rails(gpus, 8, false)
		b.Run(fmt.Sprint(gpus, "-GPUs"), func(b *testing.B) {
			for b.Loop() {
				if plan, err := labOf(b, text).planOn(stateOf(b, fake), nil); err != nil || len(plan.Placement) != gpus {
					b.Fatal(plan, err)
				}
			}
		})
	}
}
