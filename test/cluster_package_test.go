//go:build rig

package test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"hydra/test/internal/rig"
)

// built runs a script in the checkout, and returns the file whose path it prints.
func built(t *testing.T, script string) string {
	t.Helper()
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script, "bash", t.TempDir())
	cmd.Dir, cmd.Stderr = "..", &log
	path, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &log)
	}
	content, err := os.ReadFile(strings.TrimSpace(string(path)))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// packagedHydraRunsALab needs a fresh rig without SR-IOV, whose own hydra it removes.
func packagedHydraRunsALab(t *testing.T, r *rig.Rig) {
	if nics := r.Run(t, "lspci -d 8086:10c9"); nics != "" {
		t.Fatalf("this rig has SR-IOV NICs: %s", nics)
	}
	r.Write(t, "/tmp/hydra.deb", built(t, `scripts/package --format deb --arch amd64 "$1"`))
	r.Run(t, "rm -r /usr/local/bin/hydra /root/examples/*; dpkg -i /tmp/hydra.deb; cp /usr/share/hydra-lab/examples/* .")
	runsALab(t, r)
	// The same steps as above, so its guests need not boot.
	r.Refuses(t, "hydra plan vf-pair.yaml", 0, "the network rdma uses SoftRoCE over virtio", "create the network hydra-vf-pair.rdma.100")
	if soaking {
		r.Write(t, "/usr/local/bin/hydra", built(t, `git clone -q "file://$PWD" "$1/clone"; cd "$1/clone"; GOBIN=$1 go install ./cmd/hydra; echo "$1/hydra"`))
		r.Refuses(t, "chmod 755 /usr/local/bin/hydra; hydra version -o json", 0, `"nvml": true`)
		runsALab(t, r)
	}
}

func runsALab(t *testing.T, r *rig.Rig) {
	t.Helper()
	before := r.Host(t)
	r.Refuses(t, "hydra doctor softroce.yaml", 0, "Role: hypervisor")
	planned := up(t, r, "softroce.yaml")
	hasPlannedNICs(t, r, "softroce", planned, "virtio_net")
	measuresSoftRoCE(t, r, "softroce", "softroce-virtio")
	r.Run(t, "hydra down --purge softroce.yaml")
	r.Unchanged(t, before)
}
