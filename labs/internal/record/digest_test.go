package record

import (
	"testing"

	"hydra/vm/guest"
)

// Running domains hold these digests, which the released hydra gave them. Never update one:
// a different digest restarts every VM when its lab is next brought up.
func TestTheDigestOfAnExistingSetupNeverChanges(t *testing.T) {
	for want, setup := range map[string]guest.Setup{
		"4eb23788b39731d0": {},
		"1847849f27898574": {User: "hydra", SSHKeys: []string{"ssh-ed25519 AAAA"}},
		"b91f177a13f1c566": {User: "hydra", Stack: &guest.Stack{Repositories: []guest.Repository{{}}}},
		"a099f47b660dd77c": {
			User:     "ops",
			SSHKeys:  []string{"ssh-ed25519 AAAA", "ssh-rsa BBBB"},
			UserData: "#cloud-config\n",
			Stack: &guest.Stack{
				RDMA:           guest.DOCA,
				Driver:         guest.Open,
				CUDA:           "12.8",
				Repositories:   []guest.Repository{{URL: "https://example.com/repo", Suite: "stable", Key: guest.Unsigned}},
				RDMAPackages:   []string{"rdma"},
				DriverPackages: []string{"driver"},
				CUDAPackages:   []string{"cuda"},
			},
		},
	} {
		if got := setup.Digest(); got != want {
			t.Errorf("the digest of %+v is %s, not %s; tag a new field `json:\",omitzero\"`, and rename or move none", setup, got, want)
		}
	}
}
