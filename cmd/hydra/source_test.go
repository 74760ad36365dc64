package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hydra/labs"
)

const oneGPULab = `
version: 1
name: train
networks:
  rdma: {subnet: 192.168.100.0/24}
defaults: {image: absent.qcow2, cpus: 4, memory: 8GiB}
vms:
  vm1: {gpus: 1}
`

func savedLab(t *testing.T, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "lab.yaml")
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestPlanFromACaptureMarksWhatItLacks(t *testing.T) {
	const samples = "../../internal/host/capture/testdata/"
	for sample, want := range map[string]struct{ unchecked, checked string }{
		"version1.json":      {"images", "libvirt"},
		"two-gpus.lspci.txt": {"libvirt", "IOMMU groups"},
		"two-gpus.hwloc.xml": {"IOMMU groups", "RDMA devices"},
	} {
		var plan labs.Plan
		output := stdoutOf(t, "", "plan", savedLab(t, oneGPULab), "--from", samples+sample, "-o", "json")
		if err := json.Unmarshal([]byte(output), &plan); err != nil {
			t.Fatal(err)
		}
		if got := plan.Placement[0]; got.GPU != "0000:23:00.0" || got.NIC != "0000:24:00.0" || got.Path != "PIX" {
			t.Errorf("%s: placed %+v", sample, got)
		}
		if !slices.Contains(plan.Unchecked, want.unchecked) || slices.Contains(plan.Unchecked, want.checked) {
			t.Errorf("%s: unchecked is %q, want %+v", sample, plan.Unchecked, want)
		}
	}
}

func TestPlanFromASnapshotJudgesByItsFacts(t *testing.T) {
	snapshot, err := os.ReadFile("../../internal/host/capture/testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	lab := savedLab(t, oneGPULab)
	taken := strings.Replace(string(snapshot), `"payroll"`, `"train-vm1"`, 1)
	got := transcriptOf(t, taken, "plan", lab, "--from", "-")
	if got.exit != exitFailed || !strings.Contains(got.stderr, "train-vm1 exists") {
		t.Errorf("with the domain's name taken: %+v", got)
	}
	damaged := strings.Replace(string(snapshot), `"journal": []`, `"journal": [null]`, 1)
	got = transcriptOf(t, damaged, "plan", lab, "--from", "-")
	if got.exit != exitBadInput || !strings.Contains(got.stderr, "damaged") {
		t.Errorf("with damaged facts: %+v", got)
	}
}

func TestAnInterruptEndsTheWaitForStdin(t *testing.T) {
	silent, writer := io.Pipe()
	defer writer.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	var stderr strings.Builder
	exit := run(ctx, []string{"topo", "--from", "-"}, silent, io.Discard, &stderr)
	if exit == 0 || !strings.Contains(stderr.String(), "interrupted") {
		t.Errorf("exit %d: %s", exit, &stderr)
	}
}
