package doctor_test

import (
	"context"
	"fmt"
	"log"

	"hydra/gpudirect/doctor"
)

// This diagnoses a machine from the output of `sudo lspci -Dnnvvv`. Without From, it would diagnose this host.
func ExampleDiagnose() {
	report, err := doctor.Diagnose(context.Background(), doctor.Options{
		From: "../../internal/host/capture/testdata/two-gpus.lspci.txt",
		Role: doctor.BareMetal,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, finding := range report.Findings {
		if finding.Status == doctor.Fail || finding.Status == doctor.Warn {
			fmt.Printf("%s %s: %s\n", finding.Status, finding.Code, finding.Summary)
		}
	}
	// Output:
	// fail gpu-driver: the GPU lacks NVIDIA's driver
	// fail acs-path: ACS sends the traffic between GPU and NIC up through the root complex
	// warn gpu-nic-path: the GPU shares no PCIe switch with an RDMA NIC, so NCCL stages through host memory
}

// This applies the repairs that the doctor offers for this host, now and at every boot. It needs root.
func ExampleFix() {
	ctx := context.Background()
	report, err := doctor.Diagnose(ctx, doctor.Options{})
	if err != nil {
		log.Fatal(err)
	}
	outcome, err := doctor.Fix(ctx, report.Repairs(), doctor.FixOptions{Persist: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range outcome.Steps {
		fmt.Println(step.Summary)
	}
}
