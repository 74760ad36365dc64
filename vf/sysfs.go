// Package vf creates SR-IOV virtual functions, gives them an identity, binds
// PCI functions to drivers and makes SoftRoCE devices, on the machine it runs on.
//
// It refuses whatever would block in the kernel for good, such as removing a VF
// that a guest holds. Whether a change is wise, and how to undo it, is the
// caller's business.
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

// Addresses returns the PCI addresses of a PF's VFs by index. It follows the
// virtfn links, because reading sriov_numvfs blocks while a removal is stuck.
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
