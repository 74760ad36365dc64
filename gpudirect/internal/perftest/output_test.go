package perftest

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"hydra/internal/fakehost"
)

func TestEveryUnitBecomesGbps(t *testing.T) {
	for unit, want := range map[string]float64{"Gb/sec": 1000, "MB/sec": 8.388608, "MiB/sec": 8.388608} {
		output := " 1 2 3 4 5\r\n #bytes #iterations BW peak[" + unit + "] BW average[" + unit + "] MsgRate[Mpps]\r\n" +
			"Conflicting CPU frequency values detected: 1 != 2\r\n 65536\t5000\t0.00\t1000.00\t0.1\r\n"
		if rows, err := Read(output, 0); err != nil || len(rows) != 1 || rows[0] != (Row{Bytes: 65536, Gbps: want}) {
			t.Errorf("%s: got %v, %v", unit, rows, err)
		}
	}
}

func TestEveryRecordedRun(t *testing.T) {
	// The number of rows, the last one's size and figure, and the route; or the failure.
	runs := map[string]string{
		"deepops-write_bw-cpu-freq-warning.txt": "1 65536 92.40 host",
		"gke-write_bw-MiBsec.txt":               "1 65536 381.08 host",
		"gke-write_bw-a-dmabuf-h200.txt":        "23 8388608 140.40 dmabuf",
		"gke-write_bw-a-fail-midway.txt":        "Completion with error",
		"moc-fail-rdma-cm.txt":                  "connection manager",
		"moc-read_bw-host-client.txt":           "23 8388608 229.14 host",
		"moc-read_lat-dmabuf-client.txt":        "23 8388608 352.28 dmabuf",
		"moc-read_lat-host-client.txt":          "23 8388608 308.32 host",
		"moc-read_lat-host-server.txt":          "no rows",
		"moc-write_bw-dmabuf-aff0-client.txt":   "23 8388608 105.03 dmabuf",
		"moc-write_bw-dmabuf-aff1-client.txt":   "23 8388608 210.74 dmabuf",
		"moc-write_bw-dmabuf-aff1-server.txt":   "1 8388608 210.74 dmabuf",
		"moc-write_bw-host-client.txt":          "23 8388608 232.02 host",
		"moc-write_bw-host-server.txt":          "1 8388608 232.02 host",
		"spark-write_lat.txt":                   "1 2 1.47 host",
		"superbench-write_bw-MBsec-8M_size.txt": "2 8388608 201.80 host",
		"write_bw-out_json.json":                "1 65536 18.70 host",
	}
	for file, want := range runs {
		log, err := os.ReadFile(fakehost.Corpus(t, "perftest/"+file))
		if err != nil {
			t.Fatal(err)
		}
		got := "no rows"
		if rows, err := Read(string(log), 0); err != nil {
			got = err.Error()
		} else if len(rows) > 0 {
			last := rows[len(rows)-1]
			got = fmt.Sprintf("%d %d %.2f %s", len(rows), last.Bytes, last.Gbps+last.Microseconds, RouteIn(string(log)))
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: want %s, got %s", file, want, got)
		}
	}
}
