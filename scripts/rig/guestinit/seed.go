package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/vishvananda/netlink"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"
)

const seedDir = "/run/seed"

type seed struct {
	Hostname  string `yaml:"local-hostname"`
	Ethernets map[string]ethernet
	Files     []struct{ Path, Permissions, Content string } `yaml:"write_files"`
}

type ethernet struct {
	Match     struct{ Macaddress string }
	Name      string `yaml:"set-name"`
	Addresses []string
	MTU       int
}

func applySeed() error {
	config, err := readSeed()
	if err != nil {
		return fmt.Errorf("read the seed: %w", err)
	}
	errs := []error{unix.Sethostname([]byte(config.Hostname)), netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})}
	for _, nic := range config.Ethernets {
		errs = append(errs, configure(nic))
	}
	for _, file := range config.Files {
		mode, err := strconv.ParseUint(file.Permissions, 8, 32)
		errs = append(errs, err, os.MkdirAll(filepath.Dir(file.Path), 0o755),
			os.WriteFile(file.Path, []byte(file.Content), fs.FileMode(mode)))
	}
	scripts, _ := filepath.Glob("/var/lib/cloud/scripts/per-boot/*")
	for _, script := range scripts {
		errs = append(errs, command(script).Run())
	}
	return errors.Join(errs...)
}

func readSeed() (seed, error) {
	var config seed
	if err := os.Mkdir(seedDir, 0o700); err != nil {
		return config, err
	}
	if err := unix.Mount("/dev/vdb", seedDir, "iso9660", unix.MS_RDONLY, ""); err != nil {
		return config, err
	}
	defer func() { _, _ = unix.Unmount(seedDir, 0), os.Remove(seedDir) }()
	for _, name := range []string{"meta-data", "network-config", "user-data"} {
		text, err := os.ReadFile(filepath.Join(seedDir, name))
		if err != nil {
			return config, err
		}
		if err := yaml.Unmarshal(text, &config); err != nil {
			return config, fmt.Errorf("%s: %w", name, err)
		}
	}
	return config, nil
}

func configure(nic ethernet) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Attrs().HardwareAddr.String() != nic.Match.Macaddress {
			continue
		}
		var errs []error
		if nic.Name != "" {
			errs = append(errs, netlink.LinkSetName(link, nic.Name))
		}
		if nic.MTU != 0 {
			errs = append(errs, netlink.LinkSetMTU(link, nic.MTU))
		}
		for _, text := range nic.Addresses {
			address, err := netlink.ParseAddr(text)
			if err != nil {
				return err
			}
			errs = append(errs, netlink.AddrAdd(link, address))
		}
		return errors.Join(append(errs, netlink.LinkSetUp(link))...)
	}
	return fmt.Errorf("no interface has the MAC %s", nic.Match.Macaddress)
}
