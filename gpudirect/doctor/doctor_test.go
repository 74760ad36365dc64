package doctor

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hydra/internal/fakehost"
	"hydra/internal/host"
	"hydra/internal/host/capture"
	"hydra/topology"
)

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		role                 Role
		vary                 func(*server)
		near, far, summarize string
	}{
		{BareMetal, func(*server) {}, "dmabuf", "host-staged", "should work on 1 of 1"},
		{BareMetal, (*server).proprietary, "peermem", "host-staged", "a prediction"},
		{BareMetal, func(s *server) { s.acs(0x1d) }, "dmabuf see acs-path", "host-staged", "see the failures"},
		{BareMetal, func(s *server) { s.proprietary(); s.withoutPeermem() }, "host-staged", "host-staged", "will not be used"},
		{BareMetal, func(s *server) { s.remove("sys/module", "proc/driver", "memory_peers") }, "unknown", "host-staged", "cannot be told"},
		{BareMetal, func(s *server) { s.gpu.Set("modalias", "pci:v000010DEd00002204sv00000000sd00000000bc03sc00i00") }, "host-staged", "host-staged", "GeForce cards have no GPUDirect"},
		{BareMetal, func(s *server) { s.gpu.Set("modalias", "pci:v000010DEd0000FFF0sv00000000sd00000000bc03sc02i00") }, "unknown", "host-staged", "cannot be told"},
		{Hypervisor, func(*server) {}, "unknown the guest's drivers", "host-staged", "cannot be told"},
		{Guest, func(s *server) {
			s.Set(ncclTopologyFile, fmt.Sprintf(`<system version="1"><cpu numaid="0"><pci busid="ffff:ff:01.0" class="0x060400">
				<pci busid="%s" class="0x030200"/><pci busid="%s" class="0x020000"/></pci></cpu></system>`, s.gpu.Address, s.far.Address))
		}, "dmabuf", "dmabuf", "should work"},
	} {
		s := newServer(c.role)
		c.vary(s)
		report := s.examine(t)
		says := func(i int, want string) bool {
			return strings.HasPrefix(fmt.Sprint(report.Pairs[i].Verdict, " ", report.Pairs[i].Reason), want)
		}
		if !says(0, c.near) || !says(1, c.far) || !strings.Contains(report.Summary, c.summarize) {
			t.Errorf("want %s, %s and %q; got %+v and %q", c.near, c.far, c.summarize, report.Pairs, report.Summary)
		}
	}
}

func TestAHostWithoutHardwareGetsACalmAnswer(t *testing.T) {
	s := newServer(BareMetal)
	s.withoutNICs()
	s.remove(s.gpu.Address)
	report := s.examine(t)
	if got, _ := attention(report); got != "" || !strings.Contains(report.Summary, "hydra softroce up") {
		t.Errorf("%s: %s", got, report.Summary)
	}
}

func TestTheRoleIsDetected(t *testing.T) {
	virtual := func(s *server) { s.Set("proc/cpuinfo", "processor: 0\nflags\t: fpu hypervisor lahf_lm\n") }
	silent := func(s *server) { s.Libvirt, s.Unknown = nil, map[string]string{"libvirt": host.LibvirtIsSilent} }
	for _, c := range []struct {
		built, want Role
		vary        func(*server)
	}{{BareMetal, BareMetal, func(*server) {}}, {BareMetal, Guest, virtual}, {Hypervisor, Hypervisor, virtual}, {BareMetal, Hypervisor, silent}} {
		s := newServer(c.built)
		s.role = ""
		if c.vary(s); s.examine(t).Role != c.want {
			t.Errorf("want %s, got %s", c.want, s.examine(t).Role)
		}
	}
}

func TestFixingNeverLowersAHypervisorsIsolation(t *testing.T) {
	for built, want := range map[Role]int{BareMetal: 2, Hypervisor: 0} {
		s := newServer(built)
		s.acs(0x1d)
		s.role = BareMetal
		hardware, _ := topology.Read(s)
		plan, err := PlanRepairs(&host.State{Topology: hardware, Facts: s.Facts}, []Repair{{Kind: SetACS, Target: s.gpuPort.Address, Clear: redirect}, {Kind: SetACS, Target: s.nicPort.Address, Clear: redirect}})
		if offered := s.examine(t).Repairs(); len(offered) != want {
			t.Errorf("built as %s, it offers %+v", built, offered)
		}
		if err != nil || len(plan.Steps) != want || (want > 0 && !strings.HasSuffix(plan.Steps[0].Summary, "0x001d to 0x0011")) || (want == 0) != (len(plan.Notes) == 1) {
			t.Errorf("built as %s: %+v, %v", built, plan, err)
		}
	}
}

func examineCapture(name string, role Role) *Report {
	opened, err := capture.Open(name, nil)
	if err != nil {
		return nil
	}
	state, _ := opened.State()
	return Examine(Input{State: state, Files: opened.Files, Software: opened.Installed(), Role: role})
}

// None of them shows a driver stack, so nothing about one may pass or fail.
func TestWhatRealCapturesLackIsUnknown(t *testing.T) {
	names, _ := filepath.Glob(fakehost.Corpus(t, "*/*"))
	for _, name := range names {
		for _, role := range []Role{BareMetal, Hypervisor, Guest} {
			report := examineCapture(name, role)
			if report == nil {
				break
			}
			for _, pair := range report.Pairs {
				if pair.Verdict == DMABUF || pair.Verdict == Peermem {
					t.Errorf("%s: %+v", name, pair)
				}
			}
			for _, f := range report.Findings {
				if f.Evidence == "" || (f.Status != Unknown && !strings.Contains(f.Summary, "Turing") && slices.Contains(strings.Fields("peermem dmabuf memlock providers lockdown"), f.Code)) {
					t.Errorf("%s as %s: %+v", name, role, f)
				}
			}
		}
	}
}

var update = flag.Bool("update", false, "rewrite docs/findings.md")

func TestTheFindingsPageIsCurrent(t *testing.T) {
	const page = "../../docs/findings.md"
	want := "# Finding codes\n\nThese are the checks of [`hydra doctor`](doctor.md), from cause to effect. The last column says what `plan` and\n" +
		"`up` make of one. `go test ./gpudirect/doctor -update` generates this page.\n\n| Code | Passes when | Otherwise you may see | Roles | `up` |\n|---|---|---|---|---|\n"
	for _, check := range Checks() {
		roles := strings.ReplaceAll(strings.Trim(fmt.Sprint(check.Roles), "[]"), " ", ", ")
		if roles == "" {
			roles = "all"
		}
		want += fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", check.Code, check.Passes, check.Symptom, roles, []string{"", "notes", "refuses"}[check.Up])
	}
	if *update {
		_ = os.WriteFile(page, []byte(want), 0o644)
	}
	if have, _ := os.ReadFile(page); string(have) != want {
		t.Error("docs/findings.md is out of date; run `go test ./gpudirect/doctor -update`")
	}
}
