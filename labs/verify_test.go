package labs

import (
	"fmt"
	"strings"
	"testing"

	"hydra/gpudirect"
	"hydra/labs/internal/record"
)

// paired returns the pairs that a pairing chooses, as text. Each VM is given as the VLANs of its rails.
func paired(pairing func([]*testEndpoint) []testPair, vms [][]int) string {
	var endpoints []*testEndpoint
	for i, vlans := range vms {
		for rail, vlan := range vlans {
			endpoints = append(endpoints, &testEndpoint{
				Endpoint: gpudirect.Endpoint{Name: string(rune('a' + i))},
				NIC:      record.NIC{Rail: rail, VLAN: vlan},
			})
		}
	}
	name := func(t *testEndpoint) string {
		if t == nil {
			return "none"
		}
		return fmt.Sprint(t.Endpoint.Name, t.NIC.Rail)
	}
	var pairs []string
	for _, pair := range pairing(endpoints) {
		pairs = append(pairs, name(pair.from)+">"+name(pair.to))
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
		if got := paired(pairWithNext, vms); got != want {
			t.Errorf("want %s, got %s", want, got)
		}
	}
}

func TestAGPUIsProvenOnlyAgainstAGPU(t *testing.T) {
	head := &testEndpoint{Endpoint: gpudirect.Endpoint{Name: "head"}, NIC: record.NIC{Transport: record.Hardware}}
	node := &testEndpoint{
		Endpoint: gpudirect.Endpoint{Name: "node"},
		NIC:      record.NIC{GPU: "gpu0", Transport: record.Hardware},
		Required: []string{"gpu0"},
	}
	unmetBy := map[gpudirect.Verdict]int{gpudirect.DMABUF: 0, gpudirect.HostMemory: 1, gpudirect.SoftRoCE: 1, gpudirect.NotMeasured: 1}
	endpoints := []*testEndpoint{head, node}
	for _, pairs := range [][]testPair{pairWithNext(endpoints), everyPair(endpoints)} {
		if len(pairs) != 2 || pairs[1] != (testPair{node, node}) {
			t.Fatalf("the GPU is not tested against itself: %v", pairs)
		}
		for verdict, want := range unmetBy {
			results := []gpudirect.Result{{Verdict: gpudirect.HostMemory}, {Verdict: verdict}}
			if got := unproven(endpoints, pairs, results); len(got) != want {
				t.Errorf("%s leaves %q", verdict, got)
			}
		}
	}
}
