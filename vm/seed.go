package vm

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/kdomanski/iso9660"
	"go.yaml.in/yaml/v3"
)

//go:embed guest/setup.sh
var setupScript string

// Seed is what a guest is told at boot, through cloud-init's NoCloud source.
type Seed struct {
	Hostname   string
	Interfaces []Interface
}

// Interface is a guest's network interface, and its way to RDMA.
type Interface struct {
	Name    string
	Address netip.Prefix
	MTU     int // 0 for the guest's default
	// MAC finds an Ethernet interface; GUID finds an InfiniBand one by its port.
	MAC, GUID string
	// SoftRoCE gives it an RDMA device in software.
	SoftRoCE bool
}

var interfaceName = regexp.MustCompile(`^[a-z][a-z0-9]{0,14}$`)

// ISO renders the seed as the ISO image that cloud-init looks for.
func (s Seed) ISO() (iso []byte, err error) {
	files, err := s.files()
	if err != nil {
		return nil, err
	}
	writer, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, writer.Cleanup()) }()
	for name, content := range files {
		if err := writer.AddFile(strings.NewReader(content), name); err != nil {
			return nil, err
		}
	}
	var image bytes.Buffer
	if err := writer.WriteTo(&image, "cidata"); err != nil {
		return nil, err
	}
	// Readers such as blkid look well past the end of so small an image.
	const leastSize = 512 << 10
	image.Write(make([]byte, max(0, leastSize-image.Len())))
	return image.Bytes(), nil
}

type document = map[string]any

func (s Seed) files() (map[string]string, error) {
	script, err := s.script()
	if err != nil {
		return nil, err
	}
	userData, err := yaml.Marshal(document{
		"write_files": []document{{"path": "/var/lib/cloud/scripts/per-boot/hydra-rdma", "permissions": quoted("0755"), "content": script}},
	})
	if err != nil {
		return nil, err
	}
	network, err := yaml.Marshal(document{"version": 2, "ethernets": s.ethernets()})
	if err != nil {
		return nil, err
	}
	// cloud-init applies a seed once per instance, so a changed seed must be a new one.
	sum := sha256.Sum256(bytes.Join([][]byte{[]byte(s.Hostname), userData, network}, nil))
	metaData, err := yaml.Marshal(document{"instance-id": "hydra-" + hex.EncodeToString(sum[:8]), "local-hostname": quoted(s.Hostname)})
	return map[string]string{"meta-data": string(metaData), "user-data": "#cloud-config\n" + string(userData), "network-config": string(network)}, err
}

// quoted keeps text from cloud-init's YAML 1.1, to which a MAC of digits alone
// is a number in base 60, and "no" is false.
func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
}

func (s Seed) ethernets() document {
	ethernets := document{}
	for _, nic := range s.Interfaces {
		if nic.MAC == "" {
			continue // IPoIB addresses are not known in advance, so the script sets those up
		}
		ethernet := document{
			"match":     document{"macaddress": quoted(nic.MAC)},
			"set-name":  nic.Name,
			"addresses": []string{nic.Address.String()},
			"optional":  true,
		}
		if nic.MTU != 0 {
			ethernet["mtu"] = nic.MTU
		}
		ethernets[nic.Name] = ethernet
	}
	return ethernets
}

// script appends one call per interface to setup.sh. Only checked words reach it.
func (s Seed) script() (string, error) {
	var script strings.Builder
	script.WriteString(setupScript)
	for _, nic := range s.Interfaces {
		if !interfaceName.MatchString(nic.Name) || !nic.Address.IsValid() {
			return "", fmt.Errorf("the interface %q needs a plain name and an address", nic.Name)
		}
		switch {
		case nic.GUID != "":
			guid, err := net.ParseMAC(nic.GUID)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&script, "infiniband %s %s %s %d\n", nic.Name, guid, nic.Address, nic.MTU)
		case nic.SoftRoCE:
			fmt.Fprintf(&script, "softroce %s\n", nic.Name)
		default:
			fmt.Fprintf(&script, "ethernet %s\n", nic.Name)
		}
	}
	script.WriteString("echo ready >/run/hydra/state\n")
	return script.String(), nil
}
