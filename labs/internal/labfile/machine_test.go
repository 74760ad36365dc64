package labfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"hydra/internal/base/problem"
	"hydra/labs/internal/placement"
	"hydra/vm/guest"
)

const (
	publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA ada"
	checksum  = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

	everything = `name: all
management: 10.99.0.0/24
x-tools: &tools [git, tmux]
networks: {rdma: {subnet: 10.1.0.0/24, ipoib_mode: connected}}
defaults:
  image: {url: "https://images.test/a.qcow2", checksum: "SHA256:` + checksum + `  a.qcow2"}
  stack: {rdma: doca, cuda: 12.8, repositories: {url: "https://mirror.test/doca", key: doca.asc}}
  ssh_keys: [~/id.pub, "` + publicKey + `"]
vms:
  vm1:
    gpus: [3B:00.0, any]
    require: [gpudirect, PIX, phb]
    firmware: bios
    hugepages: 1G
    pinning: off
    user: ada
    user_data: {packages: *tools}
    nics: [{pf: mlx5_0, whole: yes}, rdma]
  vm2: {user_data: setup.sh}
`
)

func TestEveryKeyOfAVMIsRead(t *testing.T) {
	lab := mustParse(t, everything)
	lab.Dir, lab.Home = t.TempDir(), t.TempDir()
	save := func(dir, name, text string) { _ = os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	save(lab.Home, "id.pub", "# mine\r\n"+publicKey+"@home\r\n")
	save(lab.Dir, "setup.sh", "\ufeff#!/bin/sh\r\ntrue\r\n")
	save(lab.Dir, "doca.asc", guest.ArmouredKey)
	got := lab.VMs[0]
	if !cmp.Equal(got.GPUs, []string{"0000:3b:00.0", AnyGPU}) || got.Require != (placement.Requirement{Path: "PIX", GPUDirect: true}) ||
		got.Firmware != BIOS || got.PageSize != 1<<30 || *got.Pinning || !got.NICs[0].Whole || got.Image.Checksum != checksum {
		t.Errorf("got %+v", got)
	}
	stack := func(driver string) *guest.Stack {
		repositories := []guest.Repository{{URL: "https://mirror.test/doca", Key: guest.ArmouredKey}}
		return &guest.Stack{RDMA: "doca", Driver: driver, CUDA: "12.8", Repositories: repositories}
	}
	keys := []string{publicKey + "@home", publicKey}
	for i, want := range []guest.Setup{
		{User: "ada", SSHKeys: keys, UserData: "#cloud-config\n{packages: [git, tmux]}\n", Stack: stack("open")},
		{User: "hydra", SSHKeys: keys, UserData: "#!/bin/sh\ntrue\n", Stack: stack("none")},
	} {
		if setup, err := lab.SetupOf(lab.VMs[i]); err != nil || !cmp.Equal(want, setup) {
			t.Errorf("%v: %s", err, cmp.Diff(want, setup))
		}
	}
	save(lab.Home, "id.pub", "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret")
	_, err := lab.SetupOf(got)
	if !problem.IsInput(err) || !strings.Contains(err.Error(), "give its .pub") || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestMistakesInAVMAreNamed(t *testing.T) {
	for keys, want := range map[string]string{
		"image: 'https://a.test/b'":                 "a URL needs its checksum",
		"image: {url: 'https://a.test/b'}":          "needs both",
		"image: {url: 'ftp://a.test', checksum: 1}": "2 mistakes",
		"gpus: [0, 1]":                              "neither a PCI address",
		"gpus: ['3b:00.0', '0000:3b:00.0']":         "is already given",
		"require: gpudirekt":                        `did you mean "gpudirect"?`,
		"gpus: 2, require: pix, nics: rdma":         "each of its GPUs needs a NIC",
		"hugepages: on":                             "write 2MiB, 1GiB or off",
		"hugepages: 1G, memory: 1500M":              "whole number of huge pages",
		"user: 'a;b'":                               "is not a user name",
		"ssh_keys: ssh-ed25519 AAAAC3":              "not a whole ssh public key",
		`user_data: "packages:\n- git"`:             "must start with `#cloud-config`",
		`user_data: "#cloud-config\na: ["`:          "not valid YAML",
		"user_data: {user: ada}":                    "would replace what hydra logs in with",
		"nics: {whole: yes}":                        "`whole` needs `pf`",
		"nics: {whole: yes, pf: a}":                 "only a VF can be given",
		"stack: doca":                               "expected keys",
		"stack: {driver_packages: --allow}":         "the name of one package",
		"stack: {repositories: {url: 'http://a'}}":  "needs `url` and `key`",
	} {
		if _, err := Parse("lab.yaml", []byte(minimal+"  vm3: {"+keys+"}")); !problem.IsInput(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", keys, want, err)
		}
	}
}
