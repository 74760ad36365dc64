package perftest

import (
	"math"
	"os"
	"strings"
	"testing"

	"hydra/internal/fakehost"
)

func TestEveryUnitBecomesGbps(t *testing.T) {
	for unit, want := range map[string]float64{"Gb/sec": 1000, "MB/sec": 8.388608, "MiB/sec": 8.388608} {
		output := " 1 2 3 4 5\r\n #bytes #iterations BW peak[" + unit + "] BW average[" + unit + "] MsgRate[Mpps]\r\n" +
			"Conflicting CPU frequency values detected: 1 != 2\r\n 65536\t5000\t0.00\t1000.00\t0.1\r\n"
		if rows, err := ReadBandwidth(output, 0); err != nil || len(rows) != 1 || rows[0] != (Row{65536, want}) {
			t.Errorf("%s: got %v, %v", unit, rows, err)
		}
	}
}

func TestRecordedRuns(t *testing.T) {
	for file, want := range map[string]struct {
		gbps    float64
		failure string
	}{
		"deepops-write_bw-cpu-freq-warning.txt": {gbps: 92.40},
		"gke-write_bw-MiBsec.txt":               {gbps: 381.08},
		"gke-write_bw-a-fail-midway.txt":        {failure: "Completion with error"},
		"moc-fail-rdma-cm.txt":                  {failure: "connection manager"},
	} {
		log, err := os.ReadFile(fakehost.Corpus(t, "perftest/"+file))
		if err != nil {
			t.Fatal(err)
		}
		rows, err := ReadBandwidth(string(log), 0)
		if want.failure != "" {
			if err == nil || !strings.Contains(err.Error(), want.failure) {
				t.Errorf("%s: got %v", file, err)
			}
		} else if len(rows) != 1 || math.Abs(rows[0].Gbps-want.gbps) > 0.01 {
			t.Errorf("%s: got %v, %v", file, rows, err)
		}
	}
}
