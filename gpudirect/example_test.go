package gpudirect_test

import (
	"fmt"
	"log"

	"hydra/gpudirect"
)

// Measure returns such a report, and `hydra bench -o json` saves one.
func Example() {
	report, err := gpudirect.ReadReport([]byte(`{"schema": 1, "results": [{
		"from": "vm1", "to": "vm2", "transport": "softroce-vf", "verdict": "softroce", "gbps": 0.2,
		"rungs": [{"rung": "host-bandwidth", "status": "pass", "gbps": 0.2}]}]}`))
	if err != nil {
		log.Fatal(err)
	}
	for _, result := range report.Results {
		fmt.Printf("%s to %s: %s at %g Gb/s; GPUDirect: %t\n", result.From, result.To, result.Verdict, *result.Gbps, result.IsGPUDirect())
	}
	// Output: vm1 to vm2: softroce at 0.2 Gb/s; GPUDirect: false
}
