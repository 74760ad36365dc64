// Package vf creates SR-IOV virtual functions, gives them an identity, binds PCI functions to drivers and
// makes SoftRoCE devices, on the machine it runs on.
//
// These are the raw calls. They take no lock, run no guard and keep no journal. They can therefore race with
// a running hydra, take away a device that the host or a stopped guest needs, and leave a change half done,
// and hydra cannot undo what they did. They refuse only to unbind or remove a device that is open, because
// the kernel would wait for it without end.
//
// Most programs should use [hydra/vf/manage] instead. Its Create, Set, Delete, SoftRoCEUp and SoftRoCEDown
// work under hydra's lock, refuse unsafe changes and roll back after a failure, and its List shows the
// result.
package vf

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const pciDevices = "/sys/bus/pci/devices"

func devicePath(address string, elements ...string) string {
	return filepath.Join(append([]string{pciDevices, address}, elements...)...)
}

func readAttribute(path string) (string, error) {
	text, err := os.ReadFile(path)
	return strings.TrimSpace(string(text)), err
}

func writeAttribute(path, value string) error {
	slog.Debug("write sysfs", "path", path, "value", value)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value + "\n")
	return errors.Join(err, file.Close())
}

// linkName returns the last element of a symbolic link's target, or "".
func linkName(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

// Addresses returns the PCI addresses of a PF's VFs by index. It follows the virtfn links, because reading
// sriov_numvfs takes the device's lock, and so blocks while a removal is stuck (sriov_numvfs_show in Linux,
// drivers/pci/iov.c).
func Addresses(pf string) ([]string, error) {
	if _, err := os.Stat(devicePath(pf)); err != nil {
		return nil, err
	}
	var addresses []string
	for {
		address := linkName(devicePath(pf, "virtfn"+strconv.Itoa(len(addresses))))
		if address == "" {
			return addresses, nil
		}
		addresses = append(addresses, address)
	}
}

// Netdev returns the name and index of a PF's own interface. In switchdev mode
// the VFs' representors sit beside it; they are made later, so it has the
// lowest index.
func Netdev(pf string) (name string, index int, err error) {
	entries, _ := os.ReadDir(devicePath(pf, "net"))
	for _, entry := range entries {
		text, _ := readAttribute(devicePath(pf, "net", entry.Name(), "ifindex"))
		if i, err := strconv.Atoi(text); err == nil && (index == 0 || i < index) {
			name, index = entry.Name(), i
		}
	}
	if index == 0 {
		return "", 0, fmt.Errorf("%s has no network interface: %w", pf, fs.ErrNotExist)
	}
	return name, index, nil
}
