package software

import (
	"maps"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"hydra/vf"
)

func TestOnlyQEMUsLimitOnLockedMemoryIsKept(t *testing.T) {
	var original unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &original); err != nil {
		t.Fatal(err)
	}
	lowered := unix.Rlimit{Cur: min(4096, original.Max), Max: original.Max}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &lowered); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &original) })

	const noSuchPID = 1 << 30
	got := qemuMemlocks(map[string][]vf.Process{
		"0000:23:00.0": {{PID: os.Getpid(), Name: "qemu-system-x86"}, {PID: os.Getppid(), Name: "Xorg"}},
		"0000:24:00.2": {{PID: noSuchPID, Name: "qemu-kvm"}},
	})
	if want := map[int]uint64{os.Getpid(): lowered.Cur}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
