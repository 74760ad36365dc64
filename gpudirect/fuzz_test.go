package gpudirect

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
)

const savedReport = `{"schema":1,"results":[{"from":"a","to":"b","network":"rdma","rail":0,"verdict":"dmabuf","gbps":90,` +
	`"rungs":[{"rung":"reach","status":"pass"},` +
	`{"rung":"dmabuf","status":"pass","engine":"perftest","operation":"write","route":"dmabuf","message_bytes":65536,"gbps":90}]},` +
	`{"from":"a","to":"b","network":"slow","rail":1,"verdict":"softroce","gbps":1,"rungs":[]}]}`

// FuzzReadReport gives each text to ReadReport, and also to the parser of an endpoint's facts.
func FuzzReadReport(f *testing.F) {
	f.Add(savedReport)
	f.Add(strings.Replace(savedReport, "slow", `\u001b[2J`, 1))
	f.Add(strings.Join(strings.Split(savedReport, ""), "\x00") + "\x00") // UTF-16
	f.Add("counters/symbol_error:3\nhw_counters/out_of_buffer:0\nrate:200 Gb/sec\nmtu:4200\nperftest\nVersion: 6.20\n")
	f.Fuzz(func(t *testing.T, text string) {
		for name := range countersIn(parseFacts(text)) {
			if !strings.Contains(text, name+":") {
				t.Errorf("there is no counter %q", name)
			}
		}
		baseline, err := ReadReport([]byte(text))
		if err != nil {
			return
		}
		saved, _ := json.Marshal(baseline)
		if _, err := ReadReport(saved); err != nil {
			t.Errorf("saved again, it cannot be read: %v", err)
		}
		now, _ := ReadReport([]byte(savedReport))
		now.Compare(baseline, 10)
		if _, err := json.Marshal(now); err != nil || strings.ContainsFunc(strings.Join(now.Unmet, ""), unicode.IsControl) {
			t.Errorf("the comparison gave %q, %v", now.Unmet, err)
		}
	})
}
