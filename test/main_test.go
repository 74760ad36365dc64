//go:build rig

// Package test runs hydra in the rig, and checks it with ip, virsh and sysfs.
// The tests in AREA_test.go are named TestAREA..., which scripts/test relies on.
package test

import (
	"os"
	"sync"
	"testing"

	"hydra/test/internal/rig"
)

// The standard rig's devices.
const (
	pf0, pf0Address, gpu0 = "enp36s0", "0000:24:00.0", "0000:23:00.0"
	pf1, pf1Address, gpu1 = "enp129s0", "0000:81:00.0", "0000:82:00.0"
	management            = "enp0s4"
)

var (
	booted       *rig.Rig
	bootStandard = sync.OnceValues(func() (*rig.Rig, error) { return rig.Boot("standard") })
)

// standard returns the rig that tests share, and holds the test to leaving it
// as it found it. Booting guests is what takes time, so check much per boot.
func standard(t testing.TB) *rig.Rig {
	t.Helper()
	r, err := bootStandard()
	if err != nil {
		t.Fatal(err)
	}
	booted = r
	before := r.Host(t)
	t.Cleanup(func() { r.Unchanged(t, before) })
	return r
}

func TestMain(m *testing.M) {
	code := m.Run()
	if booted != nil {
		booted.Close()
	}
	os.Exit(code)
}
