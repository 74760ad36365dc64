package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// rhel is a folder that stands in for a guest of that family. Its dnf and
// modprobe only record their arguments; the rig has a guest with the real apt.
type rhel string

func newRHEL(t *testing.T) rhel {
	t.Helper()
	root := t.TempDir()
	bin := filepath.Join(root, "bin")
	_ = os.Mkdir(bin, 0o755)
	for _, tool := range strings.Fields("mkdir cat rm cksum tail sed sort grep cut") {
		path, _ := exec.LookPath(tool)
		_ = os.Symlink(path, filepath.Join(bin, tool))
	}
	record := `echo "${0##*/} $*" >>` + root + "/calls\n"
	for name, body := range map[string]string{
		"dnf":      record + `case $* in *broken*) echo "No match for argument: broken"; exit 1; esac`,
		"modprobe": record, "uname": "echo 5.14", "dkms": "", "getent": "echo $2:x:1:1::" + root + "/home/$2:",
	} {
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+body), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return rhel(root)
}

func (r rhel) read(path string) string {
	text, _ := os.ReadFile(string(r) + path)
	return string(text)
}

// boot returns the calls that installing the stack made.
func (r rhel) boot(t *testing.T, stack Stack) []string {
	t.Helper()
	var run calls
	stack.install(&run)
	return r.run(t, &run)
}

func (r rhel) run(t *testing.T, run *calls) []string {
	t.Helper()
	systemDirs := regexp.MustCompile(`/(run|var|etc|lib|sys|usr/sbin|sbin)\b`)
	functions := systemDirs.ReplaceAllString(script("setup")+script("packages")+script("stack"), string(r)+"$0")
	_ = os.WriteFile(string(r)+"/calls", nil, 0o644)
	sh := exec.CommandContext(t.Context(), "sh", "-c", functions+run.String()+"say ready")
	sh.Env = []string{"PATH=" + string(r) + "/bin"}
	if output, err := sh.CombinedOutput(); err != nil && !strings.Contains(string(output), "hydra: ") {
		t.Fatalf("%v: %s", err, output)
	}
	return strings.FieldsFunc(r.read("/calls"), func(c rune) bool { return c == '\n' })
}

func TestTheStackIsInstalledInOrderAndOnce(t *testing.T) {
	guest := newRHEL(t)
	const url = "https://mirror.test/$releasever/a;b'c"
	stack := Stack{RDMA: DOCA, Driver: Open, CUDA: "12.8", Repositories: []Repository{{URL: url, Key: ArmouredKey}}}
	want := []string{
		"dnf -y install kernel-devel-5.14", "dnf -y install doca-ofed",
		"dnf -y module enable nvidia-driver:open-dkms", "dnf -y install kernel-devel-5.14", "dnf -y install nvidia-open", "modprobe nvidia",
		"dnf -y install cuda-toolkit-12-8", "modprobe nvidia-peermem",
	}
	if diff := cmp.Diff(want, guest.boot(t, stack)); diff != "" {
		t.Error(diff)
	}
	if repo := guest.read("/etc/yum.repos.d/hydra1.repo"); !strings.Contains(repo, "baseurl="+url+"\ngpgcheck=1\n") {
		t.Errorf("the repository is\n%s", repo)
	}
	if loaded := guest.read("/etc/modules-load.d/nvidia-peermem.conf"); loaded != "nvidia-peermem\n" {
		t.Errorf("at boot it loads %q", loaded)
	}
	if again := guest.boot(t, stack); len(again) > 0 || guest.read("/run/hydra/state") != "ready\n" {
		t.Errorf("the next boot ran %q", again)
	}
	stack.RDMA, want[1] = OFED, "dnf -y install mlnx-ofed-all"
	if diff := cmp.Diff(want, guest.boot(t, stack)); diff != "" {
		t.Errorf("all that follows a new RDMA stack must be done again: %s", diff)
	}
}

func TestInboxWithTheOpenDriverHasNoPeermem(t *testing.T) {
	got := strings.Join(newRHEL(t).boot(t, Stack{RDMA: Inbox, Driver: Open, CUDA: None}), "\n")
	if !regexp.MustCompile(`(?s)rdma-core.*perftest.*nvidia-open\nmodprobe nvidia$`).MatchString(got) {
		t.Error(got)
	}
}

func TestAFailedStepEndsTheInstallWithItsLog(t *testing.T) {
	guest := newRHEL(t)
	got := guest.boot(t, Stack{RDMA: DOCA, RDMAPackages: []string{"broken"}, Driver: Open, CUDA: None})
	report, _ := exec.CommandContext(t.Context(), "sh", "-c", strings.ReplaceAll(script("report"), "/run/", string(guest)+"/run/")).Output()
	seen := parseReport(string(report))
	namesStep := strings.HasPrefix(seen.Failure, "installing the RDMA stack failed")
	if len(got) != 2 || !namesStep || !cmp.Equal(seen.Log, []string{"No match for argument: broken"}) {
		t.Errorf("after %q, the guest reports %+v", got, seen)
	}
}

func TestAKeyRemovedFromTheLabFileIsRemovedFromTheGuest(t *testing.T) {
	guest := newRHEL(t)
	const file = "/home/ada/.ssh/authorized_keys"
	_ = os.MkdirAll(filepath.Dir(string(guest)+file), 0o700)
	_ = os.WriteFile(string(guest)+file, []byte("k AAAAown\nk AAAAlab\nk AAAAgone\n"), 0o600)
	for _, keys := range []string{"k AAAAlab\nk AAAAgone", "k AAAAlab"} {
		var run calls
		run.add("only_keys", "ada", keys)
		guest.run(t, &run)
	}
	if got := guest.read(file); got != "k AAAAown\nk AAAAlab\n" {
		t.Errorf("got %q", got)
	}
}

func TestAStepIsNotSkippedForLackOfATool(t *testing.T) {
	guest := newRHEL(t)
	if err := os.Remove(string(guest) + "/bin/cksum"); err != nil {
		t.Fatal(err)
	}
	guest.boot(t, Stack{Driver: Open})
	if state := guest.read("/run/hydra/state"); !strings.HasPrefix(state, "failed: ") || !strings.Contains(state, "needs cksum") {
		t.Errorf("the guest says %q", state)
	}
}
