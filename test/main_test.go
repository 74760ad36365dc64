//go:build rig

// Package test runs hydra in the rig and the sandbox, and checks it with ip, virsh and sysfs.
// The tests in AREA_test.go are named TestAREA..., which scripts/test relies on.
package test

import (
	"flag"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"hydra/test/internal/testhost"
)

// The standard rig's devices.
const (
	pf0, pf0Address, gpu0 = "enp36s0", "0000:24:00.0", "0000:23:00.0"
	pf1, pf1Address, gpu1 = "enp129s0", "0000:81:00.0", "0000:82:00.0"
	management            = "enp0s4"
)

// soaking is set by scripts/soak, which takes far longer than CI may.
var soaking = os.Getenv("HYDRA_SOAK") != ""

// rounds returns how often a test repeats something.
func rounds(usually, inTheSoak int) int {
	if soaking {
		return inTheSoak
	}
	return usually
}

// idle holds the standard rigs that no test has at the moment.
var idle = make(chan *testhost.Host, cap(slots))

// standard lends a test a rig, and holds it to leaving the rig as it found it.
// Booting guests is what takes time, so check much per boot.
func standard(t testing.TB) *testhost.Host {
	t.Helper()
	takeTurn(t)
	var h *testhost.Host
	select {
	case h = <-idle:
	default:
		h = start(t, testhost.Rig, "standard", "standard")
	}
	t.Cleanup(func() {
		if t.Failed() {
			h.Explain(t)
			h.Close() // what is left in it would fail the next test too
			return
		}
		idle <- h
	})
	mustBeLeftAsFound(t, h)
	return h
}

// variant boots a rig of another kind, for one test.
func variant(t *testing.T, name string) *testhost.Host {
	t.Helper()
	takeTurn(t)
	h := start(t, testhost.Rig, name, "standard")
	t.Cleanup(func() { h.Explain(t); h.Close() })
	return h
}

// sandbox starts a sandbox for one test, and holds the test to leaving it as it found it.
func sandbox(t *testing.T) *testhost.Host {
	t.Helper()
	return sandboxOf(t, "debian-13")
}

func sandboxOf(t *testing.T, release string) *testhost.Host {
	t.Helper()
	takeTurn(t)
	h := start(t, testhost.Sandbox, release, "debian-13")
	t.Cleanup(h.Close)
	mustBeLeftAsFound(t, h)
	return h
}

func mustBeLeftAsFound(t testing.TB, h *testhost.Host) {
	t.Helper()
	before := h.Describe(t)
	t.Cleanup(func() { h.Unchanged(t, before) })
}

// start starts a host. HYDRA_RIG or HYDRA_SANDBOX may name one of the usual variant
// that was left up, which is then used instead. That is quicker while writing tests.
func start(t testing.TB, kind testhost.Kind, variant, usual string) (h *testhost.Host) {
	t.Helper()
	var err error
	if name := os.Getenv(kind.Variable()); name != "" && variant == usual {
		h, err = kind.Attach(name, variant)
	} else {
		h, err = kind.Start(variant)
	}
	if err != nil {
		t.Fatal(err)
	}
	if h.Remarks != "" {
		t.Log(h.Remarks)
	}
	return h
}

// Most of a host's work is on one core, so two tests run at a time. Those that take
// minutes start first, so that none of them is left to run alone at the end.
var (
	slots       = make(chan struct{}, 2)
	longWaiting sync.WaitGroup

	longTests = regexp.MustCompile(`^Test(Cloud|Cluster|Faults|GPUs|Guests|Hotplug|Images|` +
		`Labs|Living|Persist|Power|Rails|Stack|VLANs|Workloads)`)
	longInTheSoak = regexp.MustCompile(`^Test(Crash|Cycles|Power)`)
)

func isLong(name string) bool {
	if soaking {
		return longInTheSoak.MatchString(name)
	}
	return longTests.MatchString(name)
}

// takeTurn waits for a free slot. Tests that share a host that was left up run one by one.
func takeTurn(t testing.TB) {
	test, ok := t.(*testing.T)
	if !ok || os.Getenv("HYDRA_RIG") != "" || os.Getenv("HYDRA_SANDBOX") != "" {
		return
	}
	if isLong(t.Name()) {
		longWaiting.Add(1)
		defer longWaiting.Done()
	}
	test.Parallel()
	if !isLong(t.Name()) {
		longWaiting.Wait()
	}
	slots <- struct{}{}
	began := time.Now()
	t.Cleanup(func() {
		// scripts/test adds these up by area.
		t.Logf("%s had its turn for %.0f s", t.Name(), time.Since(began).Seconds())
		<-slots
	})
}

func TestMain(m *testing.M) {
	flag.Parse()
	// A test that waits for its turn must not count against go test's own limit.
	if flag.Set("test.parallel", "100") != nil {
		os.Exit(2)
	}
	code := m.Run()
	close(idle)
	for h := range idle {
		h.Close()
	}
	os.Exit(code)
}
