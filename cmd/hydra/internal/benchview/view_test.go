package benchview

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"
	"time"

	"hydra/gpudirect"
)

func sample() *gpudirect.Report {
	figure := func(route string, bytes int, gbps float64) *gpudirect.Figure {
		f := &gpudirect.Figure{Engine: "perftest", Operation: "write", Route: route, MessageBytes: bytes}
		f.Gbps, f.CeilingGbps = &gbps, new(400.0)
		if route != "host" {
			f.HostGbps = new(380.0)
		}
		return f
	}
	link := func(rail int, verdict gpudirect.Verdict, status gpudirect.Status, gbps float64) gpudirect.Result {
		return gpudirect.Result{
			Label:   gpudirect.Label{From: "<b>vm1", To: "vm2", Network: "rdma", Rail: rail, Transport: "hardware"},
			Verdict: verdict,
			Figure:  *figure("dmabuf", 1<<20, gbps),
			Rungs: []gpudirect.Rung{
				{Name: "reach", Status: gpudirect.Pass},
				{Name: "host-bandwidth", Status: gpudirect.Pass, Figure: figure("host", 1<<20, 380)},
				{Name: "host-latency", Status: gpudirect.Pass, Figure: &gpudirect.Figure{Operation: "read", Microseconds: new(5.45)}},
				{Name: "peermem", Status: gpudirect.Skipped, Cause: "nvidia-peermem is not loaded"},
				{Name: "dmabuf", Status: status, Figure: figure("dmabuf", 1<<20, gbps)},
			},
		}
	}
	good, slow := link(0, gpudirect.DMABUF, gpudirect.Pass, 360), link(1, gpudirect.Failed, gpudirect.Fail, 100)
	slow.Cause, slow.Fix = "dmabuf: too slow", "look at acs-path"
	for _, route := range []string{"host", "dmabuf"} {
		for bytes := 2; bytes <= 8<<20; bytes *= 2 {
			peak := map[string]float64{"host": 380, "dmabuf": 360}[route]
			good.Sweeps = append(good.Sweeps, *figure(route, bytes, peak*float64(bytes)/float64(bytes+9000)))
		}
	}
	return &gpudirect.Report{Lab: "train", Results: []gpudirect.Result{good, slow}, Unmet: []string{"vm1 requires GPUDirect"}}
}

func TestTheTableHasBarsAndPercentages(t *testing.T) {
	want := regexp.MustCompile(`dmabuf +fail +write +100.00 Gb/s +████░{12} +25% of ceiling, 26% of host\n`)
	if text := Text(sample(), 0); !want.MatchString(text) {
		t.Error(text)
	}
}

func TestJUnitFailsWhatTheCommandFails(t *testing.T) {
	var text strings.Builder
	var report struct {
		Failures []struct{} `xml:"testsuite>testcase>failure"`
	}
	err := JUnit(sample()).Write(&text)
	if err != nil || xml.Unmarshal([]byte(text.String()), &report) != nil || len(report.Failures) != 2 {
		t.Error(err, text.String())
	}
}

func TestThePageStandsAloneAndKeepsNamesAsText(t *testing.T) {
	var page strings.Builder
	err := HTML(&page, sample(), "<svg/>", time.Now())
	text := page.String()
	forbidden := regexp.MustCompile(`http|<script|<link|ZgotmplZ`)
	if err != nil || strings.Contains(text, "<b>vm1") || strings.Count(text, "<polyline") != 2 || forbidden.MatchString(text) {
		t.Error(err, text)
	}
}
