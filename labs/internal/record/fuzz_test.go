package record

import (
	"testing"

	"hydra/vm"
)

func FuzzAll(f *testing.F) {
	f.Add(`{"version":1,"cpus":2,"memory":1073741824,"gpus":["0000:23:00.0"],"bound":{"0":1},` +
		`"thresholds":{"min_percent_of_host":70,"min_gbps":1.5},` +
		`"nics":[{"interface":"rdma0","network":"rdma","address":"10.9.0.10/24","mac":"02:00:00:00:00:01","vlan":7,` +
		`"transport":"hardware","pf":"0000:24:00.0","vf":1}],` +
		`"management":{"mac":"02:00:00:00:00:02","address":"10.99.0.10/24"},"user":"hydra","setup":"ab","seed":"cd"}`)
	read := func(label vm.Label) ([]*Machine, error) {
		return All(&vm.Inventory{Domains: []vm.Domain{{Name: "lab-vm1", Label: &label}}})
	}
	f.Fuzz(func(t *testing.T, text string) {
		machines, err := read(vm.Label{Lab: "lab", VM: "vm1", Record: text})
		if err != nil {
			return
		}
		again, err := read(machines[0].Label())
		if err != nil {
			t.Fatal(err)
		}
		if changes := again[0].Changes(machines[0]); changes != nil || again[0].Label() != machines[0].Label() {
			t.Errorf("stored again, it differs in %q: %v", changes, again[0].Label())
		}
	})
}
