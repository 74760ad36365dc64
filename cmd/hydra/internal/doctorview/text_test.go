package doctorview

import (
	"strings"
	"testing"

	"hydra/gpudirect/doctor"
)

func TestACheckThatPassedOnSomeDevicesIsNotListedAsPassed(t *testing.T) {
	report := &doctor.Report{Findings: []doctor.Finding{
		{Code: "acs-path", Status: doctor.Warn},
		{Code: "acs-path", Status: doctor.Pass},
		{Code: "sriov", Status: doctor.Pass},
	}}
	if text := Text(report, false, false, 0); !strings.Contains(text, "\nPASS sriov\n") {
		t.Errorf("only sriov passed everywhere:\n%s", text)
	}
}
