package labs

import (
	"fmt"
	"strings"
	"testing"

	"hydra/gpudirect"
	"hydra/labs/internal/record"
)

func TestEveryNICIsTestedWithoutTestingEveryPair(t *testing.T) {
	// Each VM is the VLANs of its rails.
	for want, vms := range map[string][][]int{
		"a0>b0 b0>c0":     {{1}, {1}, {1}},
		"a0>b0 a1>b1":     {{1, 1}, {1, 1}},
		"a0>b0 a1>b0":     {{1, 1}, {1}},
		"a0>c0 b0>none":   {{1}, {2}, {1}},
		"a0>none a1>none": {{1, 1}},
		"a0>b1 b0>none":   {{1}, {2, 1}},
	} {
		var guests []inspected
		for i, vlans := range vms {
			machine := &record.Machine{Name: string(rune('a' + i))}
			for rail, vlan := range vlans {
				machine.NICs = append(machine.NICs, record.NIC{Rail: rail, VLAN: vlan})
			}
			guests = append(guests, inspected{Machine: machine})
		}
		name := func(e *end) string {
			if e == nil {
				return "none"
			}
			return fmt.Sprint(e.guest.Name, e.nic.Rail)
		}
		var pairs []string
		for _, pair := range pairUp(guests) {
			pairs = append(pairs, name(pair[0])+">"+name(pair[1]))
		}
		if got := strings.Join(pairs, " "); got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}

func TestAGPUIsProvenOnlyAgainstAGPU(t *testing.T) {
	nic := func(gpu string) []record.NIC { return []record.NIC{{GPU: gpu, Transport: record.Hardware}} }
	guests := []inspected{
		{Machine: &record.Machine{Name: "head", NICs: nic(""), RequiresGPUDirect: true}},
		{Machine: &record.Machine{Name: "node", NICs: nic("gpu0"), GPUs: []string{"gpu0"}, RequiresGPUDirect: true}},
	}
	pairs := pairUp(guests)
	if len(pairs) != 2 || pairs[1][0].guest.Name != "node" || pairs[1][1] != pairs[1][0] {
		t.Fatalf("the GPU is not tested against itself: %v", pairs)
	}
	for verdict, want := range map[gpudirect.Verdict]int{gpudirect.DMABUF: 0, gpudirect.HostMemory: 1, gpudirect.SoftRoCE: 1, gpudirect.NotMeasured: 1} {
		if got := unproven(guests, nil, pairs, []gpudirect.Result{{Verdict: gpudirect.HostMemory}, {Verdict: verdict}}); len(got) != want {
			t.Errorf("%s leaves %q", verdict, got)
		}
	}
}
