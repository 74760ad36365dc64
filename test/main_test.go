//go:build rig

// Package test runs hydra in the rig, and checks it with ip, virsh and sysfs.
// The tests in AREA_test.go are named TestAREA..., which scripts/test relies on.
package test

import (
	"flag"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"hydra/test/internal/rig"
)

// The standard rig's devices.
const (
	pf0, pf0Address, gpu0 = "enp36s0", "0000:24:00.0", "0000:23:00.0"
	pf1, pf1Address, gpu1 = "enp129s0", "0000:81:00.0", "0000:82:00.0"
	management            = "enp0s4"
)

// soaking is set by scripts/soak, which takes far longer than CI may.
var soaking = os.Getenv("HYDRA_SOAK") != ""

// idle holds the standard rigs that no test has at the moment.
var idle struct {
	sync.Mutex
	rigs []*rig.Rig
}

// standard lends a test a rig, and holds it to leaving the rig as it found it.
// Most of a rig's work is on one core, so tests run side by side, each in its
// own. Booting guests is what takes time, so check much per boot.
func standard(t testing.TB) *rig.Rig {
	t.Helper()
	inParallel(t)
	r, err := borrow()
	if err != nil {
		t.Fatal(err)
	}
	before := r.Host(t)
	t.Cleanup(func() {
		if t.Failed() {
			r.Explain(t)
			r.Close() // what is left in it would fail the next test too
			return
		}
		idle.Lock()
		defer idle.Unlock()
		idle.rigs = append(idle.rigs, r)
	})
	t.Cleanup(func() { r.Unchanged(t, before) })
	return r
}

func borrow() (*rig.Rig, error) {
	idle.Lock()
	if last := len(idle.rigs) - 1; last >= 0 {
		defer idle.Unlock()
		r := idle.rigs[last]
		idle.rigs = idle.rigs[:last]
		return r, nil
	}
	idle.Unlock()
	return rig.Boot("standard")
}

// variant boots a rig of another kind, for one test.
func variant(t *testing.T, kind string) *rig.Rig {
	t.Helper()
	inParallel(t)
	r, err := rig.Boot(kind)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Explain(t); r.Close() })
	return r
}

// Two tests run at a time, and those that take many minutes start first, so
// that none of them is left to run alone at the end.
var (
	slots       = make(chan struct{}, 2)
	isLong      = regexp.MustCompile(`^Test(Cloud|Cluster|Faults|GPUs|Hotplug|LabsVFPair|Persist)`).MatchString
	longWaiting sync.WaitGroup
)

// inParallel does nothing when all tests are to use one rig that was left up.
func inParallel(t testing.TB) {
	test, ok := t.(*testing.T)
	if !ok || os.Getenv("HYDRA_RIG") != "" {
		return
	}
	if isLong(t.Name()) {
		longWaiting.Add(1)
		defer longWaiting.Done()
	}
	if test.Parallel(); !isLong(t.Name()) {
		longWaiting.Wait()
	}
	slots <- struct{}{}
	start := time.Now()
	t.Cleanup(func() {
		t.Logf("%s had its turn for %.0f s", t.Name(), time.Since(start).Seconds())
		<-slots
	})
}

func TestMain(m *testing.M) {
	// A test that waits for its turn must not count against go test's own limit.
	if flag.Parse(); flag.Set("test.parallel", "100") != nil {
		os.Exit(2)
	}
	code := m.Run()
	for _, r := range idle.rigs {
		r.Close()
	}
	os.Exit(code)
}
