package doctorview

import (
	"regexp"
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

func TestTheServerIsNamedAsFarAsItIsKnown(t *testing.T) {
	for want, report := range map[string]*doctor.Report{
		"Server: Dell Inc. PowerEdge XE9680, BIOS 2.1.3.": {ServerModel: "Dell Inc. PowerEdge XE9680", BIOSVersion: "2.1.3"},
		"Server: DGXH100.": {ServerModel: "DGXH100"},
		"":                 {},
	} {
		if got := regexp.MustCompile("Server.*").FindString(Text(report, false, false, 0)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestStatusesHaveTheirColours(t *testing.T) {
	coloured := &page{colour: true}
	for status, want := range map[doctor.Status]string{
		doctor.Fail:    "\x1b[1;31mFAIL\x1b[0m",
		doctor.Warn:    "\x1b[1;33mWARN\x1b[0m",
		doctor.Unknown: "\x1b[2mUNKNOWN\x1b[0m",
		doctor.Pass:    "\x1b[32mPASS\x1b[0m",
	} {
		if got := coloured.label(status); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
