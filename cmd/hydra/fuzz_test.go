package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"hydra/cmd/hydra/internal/doctorview"
	"hydra/cmd/hydra/internal/topoview"
	"hydra/gpudirect/doctor"
	"hydra/internal/fakehost"
	"hydra/internal/host/capture"
	"hydra/labs"
)

func expectPlainText(t *testing.T, what, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			t.Errorf("%s has a control character: %q", what, line)
		}
	}
}

func expectXML(t *testing.T, what, text string) {
	t.Helper()
	if err := xml.Unmarshal([]byte(text), new(struct{})); err != nil {
		t.Errorf("%s is not XML: %v", what, err)
	}
}

// FuzzCaptures takes a capture through topo, doctor and plan. A JSON object
// stands for a snapshot, whose files are those of a made-up host with edits.
func FuzzCaptures(f *testing.F) {
	read := func(name string) string {
		text, err := os.ReadFile("../../internal/host/capture/testdata/" + name)
		if err != nil {
			f.Fatal(err)
		}
		return string(text)
	}
	head, _, _ := strings.Cut(read("version1.json"), `"text"`)
	const installed = `"software":{"modules":{"nvidia":"a.ko"},"kernel_log":["IO_PAGE_FAULT"],"ofed_version":"24.10"}}`
	facts := strings.Join(strings.Fields(head), "") + installed
	f.Add(facts, "")
	f.Add(facts, strings.Join([]string{
		"proc/cmdline=iommu=pt",
		"sys/module/nvidia/version=570.86.15",
		"proc/driver/nvidia/params=EnableResizableBar: 0",
		"sys/kernel/security/lockdown=[integrity]",
		"proc/self/limits=Max locked memory 65536",
		"proc/sys/kernel/osrelease=5.4.0",
		"/current_link_width=4",
		"/state=1: DOWN",
		"/type=DMA",
	}, "|"))
	escaped := strings.NewReplacer("ens1np0", `e\u001b[2J`, "payroll", `p\u009b`, "24.10", `\u001b`).Replace(facts)
	f.Add(escaped, "sys/module/nvidia/version=\x1b[2J|proc/sys/kernel/osrelease=4.1\x1b[2J|/type=\x1b[2J")
	f.Add(facts, "sys/class/dmi/id/product_name=\x1b[2J|sys/class/dmi/id/bios_version=1\x1b[2J")
	const virtual = "proc/cpuinfo=flags : a hypervisor|sys/class/dmi/id/sys_vendor=QEMU"
	f.Add("{}", virtual+"|run/nvidia-topologyd/virtualTopology.xml="+read("two-gpus.nccl.xml"))
	for _, name := range []string{"two-gpus.lspci.txt", "two-gpus.hwloc.xml", "two-gpus.nccl.xml"} {
		f.Add(read(name), "")
	}
	labFile := filepath.Join(f.TempDir(), "lab.yaml")
	_ = os.WriteFile(labFile, []byte(oneGPULab), 0o600)
	lab, err := labs.Load(labFile)
	if err != nil {
		f.Fatal(err)
	}
	fake := fakehost.TwoGPUs()

	f.Fuzz(func(t *testing.T, text, edits string) {
		text = strings.TrimSpace(text)
		if strings.HasPrefix(text, "{") {
			if !json.Valid([]byte(text)) {
				return
			}
			var files bytes.Buffer
			_ = (&capture.Snapshot{Files: fake.Edited(edits)}).Write(&files)
			// Of two members with one name, the later counts.
			text = strings.TrimSuffix(files.String(), "}\n") + "," + strings.Replace(text, "{}", `{"facts":null}`, 1)[1:]
		}
		opened, err := capture.Open("-", strings.NewReader(text))
		if err != nil {
			return
		}
		view := topoview.New(opened.Topology, len(text)%2 == 0)
		expectPlainText(t, "topo", view.Tree(false)+view.Matrix(false)+view.Dot())
		expectXML(t, "the picture", view.SVG())
		expectXML(t, "NCCL's file", view.NCCL())
		var encoded bytes.Buffer
		if err := view.WriteJSON(&encoded); err != nil || !json.Valid(encoded.Bytes()) {
			t.Errorf("topo's JSON is not valid: %v", err)
		}
		if _, err := opened.State(); err != nil {
			return
		}
		for _, role := range []doctor.Role{"", doctor.Hypervisor, doctor.BareMetal} {
			report, err := doctor.Diagnose(t.Context(), doctor.Options{From: "-", Stdin: strings.NewReader(text), Role: role})
			if err != nil {
				t.Fatal(err)
			}
			expectPlainText(t, "doctor", doctorview.Text(report, true, false, 0))
			if _, err := json.Marshal(report); err != nil {
				t.Error(err)
			}
		}
		plan, err := lab.PlanFrom("-", strings.NewReader(text))
		expectPlainText(t, "plan", fmt.Sprint(plan, err))
	})
}
