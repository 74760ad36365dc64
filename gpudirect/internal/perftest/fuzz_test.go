package perftest

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"

	"hydra/internal/base/problem"
)

func FuzzRead(f *testing.F) {
	const banner = "allocated GPU buffer\nusing DMA-BUF\n"
	f.Add(banner+" #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n 65536 5000 0.00 92.40 0.1\n", 0)
	f.Add("BW average[MiB/sec]\r\n 2 5 1e3 1e30 1\r\n 2 5 1 1e308 1\n 0 1 1 1\n 2 1 1 -1\n", 0)
	f.Add("t_typical[usec]\n 2 1000 1.4 9.1 1.47\nt_avg[usec]\n 2 1000 1.5 3\n", 0)
	f.Add(`{"results": {"MsgSize": 65536, "MsgRate": 0.035}}`, 0)
	f.Add(`{"results": {"MsgSize": 65536, "MsgRate": 1e308}}`, 0)
	f.Add("Completion with error at client\n", 1)
	f.Add("Segmentation fault\n", 139)
	f.Fuzz(func(t *testing.T, output string, exitCode int) {
		rows, err := Read(output, exitCode)
		isControl := func(r rune) bool { return r != '\n' && unicode.IsControl(r) }
		badFailure := err != nil && (rows != nil || strings.ContainsFunc(problem.Cause(err), isControl))
		if badFailure || (err == nil && exitCode != 0) {
			t.Errorf("status %d gave %v, %q", exitCode, rows, err)
		}
		for _, row := range rows {
			if _, err := json.Marshal(row); err != nil || row.Bytes <= 0 || row.Gbps < 0 || row.Microseconds < 0 {
				t.Errorf("%+v is no measurement", row)
			}
		}
	})
}
