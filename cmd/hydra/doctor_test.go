package main

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"hydra/internal/fakehost"
)

func runDoctor(t *testing.T, args ...string) (string, int) {
	t.Helper()
	var out bytes.Buffer
	status := run(t.Context(), append([]string{"doctor"}, args...), nil, &out, &out)
	return out.String(), status
}

func saved(t testing.TB, fake *fakehost.Host) string {
	t.Helper()
	dir := t.TempDir()
	if err := fake.Save(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestDoctorsFormatsAndExitCodes(t *testing.T) {
	fake := fakehost.TwoGPUs()
	fake.Set("sys/devices/pci0000:80/0000:80:01.0/0000:82:00.0/sriov_totalvfs", 8)
	from := "--from=" + saved(t, fake)
	for args, want := range map[string]struct {
		says   string
		status int
	}{
		"":                                   {"WARN gpu-nic-path", 0},
		"--strict":                           {"UNKNOWN", 1},
		"--role bare-metal":                  {"FAIL gpu-driver", 1},
		"-o json":                            {`"verdict": "host-staged"`, 0},
		"-o prometheus":                      {`hydra_doctor_findings{code="gpu-nic-path",status="warn"} 1`, 0},
		"../../labs/examples/hgx.yaml":       {"needs 8 GPUs and can have 2", 1},
		"../../labs/examples/gpudirect.yaml": {"since it is to run a lab", 0},
		"--fix":                              {"a capture cannot be changed", 2},
		"--role host":                        {"choose one of", 2},
	} {
		if text, status := runDoctor(t, append(strings.Fields(args), from)...); status != want.status || !strings.Contains(text, want.says) {
			t.Errorf("%s: status %d\n%s", args, status, text)
		}
	}
	for _, strict := range []bool{false, true} {
		var report struct {
			Suite struct {
				Failures int        `xml:"failures,attr"`
				Failed   []struct{} `xml:"testcase>failure"`
			} `xml:"testsuite"`
		}
		text, status := runDoctor(t, from, "-o", "junit", fmt.Sprint("--strict=", strict))
		if err := xml.Unmarshal([]byte(text), &report); err != nil || len(report.Suite.Failed) != report.Suite.Failures || (report.Suite.Failures > 0) != (status == 1) {
			t.Errorf("%v, status %d\n%s", err, status, text)
		}
	}
}

func TestTheReportOnARealServerFitsAScreen(t *testing.T) {
	text, status := runDoctor(t, "--from", fakehost.Corpus(t, "lspci/dell-8xh100-cx7.vvv.txt"))
	// ACS redirect is on for four of its functions, none of them between a GPU and its NIC.
	if strings.Count(text, "\n") > 24 || status != 0 || strings.Count(text, " PIX ") != 8 || !regexp.MustCompile(`(?s)PASS.*acs-path`).MatchString(text) {
		t.Errorf("status %d\n%s", status, text)
	}
}

func TestNVMLMayCrashOrHang(t *testing.T) {
	for script, want := range map[string]string{"kill -SEGV $$": "crashed", "exec sleep 60": "did not answer", `echo '{"unknown": "absent"}'`: "absent"} {
		timeout := map[bool]time.Duration{true: time.Millisecond, false: time.Minute}[want == "did not answer"]
		if got := nvmlFrom(t.Context(), timeout, "sh", "-c", script); !strings.Contains(got.Unknown, want) {
			t.Errorf("%s: got %+v", script, got)
		}
	}
}

// The peer is hydra topo, which reads the same tree.
func BenchmarkDoctorAgainstTopo(b *testing.B) {
	program := filepath.Join(b.TempDir(), "hydra")
	build := exec.CommandContext(b.Context(), "go", "build", "-o", program, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	for _, rails := range []int{8, 80} {
		dir := saved(b, fakehost.Rails(rails, 127, true))
		b.Run(fmt.Sprint(133*rails, "-functions"), func(b *testing.B) {
			spent := map[string]time.Duration{}
			for b.Loop() {
				for _, command := range []string{"topo", "doctor"} {
					start := time.Now()
					if output, _ := exec.CommandContext(b.Context(), program, command, "--from", dir, "-o", "json").Output(); !bytes.Contains(output, []byte(`"PIX"`)) {
						b.Fatalf("%s printed %.200s", command, output)
					}
					spent[command] += time.Since(start)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(spent["doctor"].Seconds()*1e3/float64(b.N), "doctor-ms")
			b.ReportMetric(float64(spent["doctor"])/float64(spent["topo"]), "doctor/topo")
		})
	}
}
