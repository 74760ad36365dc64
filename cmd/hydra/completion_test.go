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

func TestCompletionDoesNotWaitForASilentLibvirt(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket+"-ro")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	t.Setenv("LIBVIRT_DEFAULT_URI", "qemu:///system?socket="+socket)
	start := time.Now()
	got := transcriptOf(t, "", "__complete", "vm", "ssh", "")
	offersNothing := got.exit == 0 && got.stdout == ":4\n" && strings.HasPrefix(got.stderr, "Completion ended")
	if !offersNothing || time.Since(start) > 10*completionTimeout {
		t.Errorf("%+v after %s", got, time.Since(start))
	}
}

func TestDevicesAreOfferedByTheNameBeingTyped(t *testing.T) {
	hardware, err := topology.Read(fakehost.TwoGPUs())
	if err != nil {
		t.Fatal(err)
	}
	for prefix, want := range map[string]string{
		"":         "0000:23:00.0 0000:81:00.0 ens1np0 ens2np0 nearest",
		"mlx":      "mlx5_0 mlx5_1",
		"8":        "81:00.0 82:00.0",
		"mlx5_0/":  "mlx5_0/0 mlx5_0/1",
		"ens2np0/": "",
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
