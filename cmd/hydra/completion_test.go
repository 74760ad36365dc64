package main

import (
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hydra/internal/fakehost"
	"hydra/topology"
	"hydra/vm"
)

func withoutDescriptions(candidates []string) string {
	for i, candidate := range candidates {
		candidates[i], _, _ = strings.Cut(candidate, "\t")
	}
	return strings.Join(candidates, " ")
}

// completed gives the candidates for a line's last word, and then cobra's directive.
func completed(t *testing.T, line string) string {
	t.Helper()
	got := transcriptOf(t, "", append([]string{"__complete"}, strings.Split(line, " ")...)...)
	if got.exit != 0 || !strings.HasPrefix(got.stderr, "Completion ended") {
		t.Errorf("%q: %+v", line, got)
	}
	return withoutDescriptions(strings.Split(strings.TrimSpace(got.stdout), "\n"))
}

func TestCompletionWithoutLibvirt(t *testing.T) {
	t.Setenv("LIBVIRT_DEFAULT_URI", "qemu:///system?socket="+filepath.Join(t.TempDir(), "absent"))
	for line, want := range map[string]string{
		"vf cr": "create :4", "help softroce ": "down status up :4", "restore d": "devices :4", "version -o ": "text json :4", "topo --from ": ":0", "topo x": ":4",
		"up ": "yaml yml :8", "down ": "yaml yml :8", "vm attach ": ":4", "vm attach train near": "nearest :4", "vm exec vm1 ": ":4",
		"vf set absent ": ":4", "softroce up lo": ":4", "softroce up --type ": "rxe siw :4", "verify x --baseline ": ":0", "bench --peer-device ": ":4",
	} {
		if got := completed(t, line); got != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}

func TestCompletionDoesNotWaitForASilentLibvirt(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket+"-ro")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	t.Setenv("LIBVIRT_DEFAULT_URI", "qemu:///system?socket="+socket)
	start := time.Now()
	if got := completed(t, "vm ssh "); got != ":4" || time.Since(start) > 10*completionTimeout {
		t.Errorf("%q after %s", got, time.Since(start))
	}
}

func TestDevicesAreOfferedByTheNameBeingTyped(t *testing.T) {
	hardware, err := topology.Read(fakehost.TwoGPUs())
	if err != nil {
		t.Fatal(err)
	}
	for prefix, want := range map[string]string{
		"": "0000:23:00.0 0000:81:00.0 ens1np0 ens2np0 nearest", "mlx": "mlx5_0 mlx5_1", "8": "81:00.0 82:00.0", "mlx5_0/": "mlx5_0/0 mlx5_0/1", "ens2np0/": "",
	} {
		if got, _ := offer(prefix, deviceNames(hardware, prefix)); withoutDescriptions(got) != want {
			t.Errorf("%q gives %q, want %q", prefix, got, want)
		}
	}
}

func TestVMsAndLabsComeFromTheDomains(t *testing.T) {
	domains := map[string]*vm.Label{"train-b": {Lab: "train"}, "train-a": {Lab: "train"}, "other": nil}
	got := slices.Concat(vmNames(domains, true), vmNames(domains, false), labNames(domains))
	if strings.Join(got, " ") != "other train-a train-b train-a train-b train" {
		t.Error(got)
	}
}
