package labs

import (
	"fmt"
	"strings"
	"testing"

	"hydra/gpudirect"
	"hydra/labs/internal/record"
)

// paired takes each VM as the VLANs of its rails.
func paired(pairing func([]*terminal) [][2]*terminal, vms [][]int) string {
	var terminals []*terminal
	for i, vlans := range vms {
		for rail, vlan := range vlans {
			terminals = append(terminals, &terminal{Endpoint: gpudirect.Endpoint{Name: string(rune('a' + i))}, NIC: record.NIC{Rail: rail, VLAN: vlan}})
		}
	}
	name := func(t *terminal) string {
		if t == nil {
			return "none"
		}
		return fmt.Sprint(t.Endpoint.Name, t.NIC.Rail)
	}
	var pairs []string
	for _, pair := range pairing(terminals) {
		pairs = append(pairs, name(pair[0])+">"+name(pair[1]))
	}
	return strings.Join(pairs, " ")
}

func TestAMatrixHasEveryPair(t *testing.T) {
	for want, vms := range map[string][][]int{
		"a0>b0 a0>c0 b0>c0": {{1}, {1}, {1}},
		"a0>b0 a1>b1":       {{1, 1}, {1, 1}},
		"a0>b0 a0>b1":       {{1}, {1, 1}},
		"a0>c0 b0>none":     {{1}, {2}, {1}},
	} {
		if got := paired(everyPair, vms); got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}

func TestEveryNICIsTestedWithoutTestingEveryPair(t *testing.T) {
	for want, vms := range map[string][][]int{
		"a0>b0 b0>c0":     {{1}, {1}, {1}},
		"a0>b0 a1>b1":     {{1, 1}, {1, 1}},
		"a0>b0 a1>b0":     {{1, 1}, {1}},
		"a0>c0 b0>none":   {{1}, {2}, {1}},
		"a0>none a1>none": {{1, 1}},
		"a0>b1 b0>none":   {{1}, {2, 1}},
	} {
		if got := paired(pairUp, vms); got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}

func TestAGPUIsProvenOnlyAgainstAGPU(t *testing.T) {
	head := &terminal{Endpoint: gpudirect.Endpoint{Name: "head"}, NIC: record.NIC{Transport: record.Hardware}}
	node := &terminal{Endpoint: gpudirect.Endpoint{Name: "node"}, NIC: record.NIC{GPU: "gpu0", Transport: record.Hardware}, Required: []string{"gpu0"}}
	terminals := []*terminal{head, node}
	for _, pairs := range [][][2]*terminal{pairUp(terminals), everyPair(terminals)} {
		if len(pairs) != 2 || pairs[1] != [2]*terminal{node, node} {
			t.Fatalf("the GPU is not tested against itself: %v", pairs)
		}
		for verdict, want := range map[gpudirect.Verdict]int{gpudirect.DMABUF: 0, gpudirect.HostMemory: 1, gpudirect.SoftRoCE: 1, gpudirect.NotMeasured: 1} {
			if got := unproven(terminals, pairs, []gpudirect.Result{{Verdict: gpudirect.HostMemory}, {Verdict: verdict}}); len(got) != want {
				t.Errorf("%s leaves %q", verdict, got)
			}
		}
	}
}
