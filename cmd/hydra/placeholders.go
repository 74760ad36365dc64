package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// placeholder is a word in capitals in a usage line. It means the same in every command.
type placeholder struct {
	meaning  string
	complete cobra.CompletionFunc
}

var placeholders = map[string]placeholder{
	"COMMAND":     {"A program in the guest with its arguments or, after a group such as `hydra vf`, one of its commands", cobra.NoFileCompletions},
	"DEVICE":      {"A VF, PF or GPU, as `hydra vm attach` explains", completeDevices},
	"FILE":        {"A file's path", completeFiles},
	"GPU":         {"A GPU's PCI address, with or without its domain", completeGPUs},
	"HOST":        {"Another host, as ssh takes it", cobra.NoFileCompletions},
	"INDEX":       {"A VF's number on its PF, from 0", completeIndexes},
	"LAB":         {"A lab file. `status`, `verify` and `down` also take a lab's name.", completeLabs},
	"NETDEV":      {"A network interface", completeInterfaces},
	"PEER":        {"The host to measure against, as ssh takes it", cobra.NoFileCompletions},
	"PF":          {"A NIC, by its interface, its RDMA device or its PCI address", completePFs},
	"RDMA_DEVICE": {"An RDMA device, such as `mlx5_0`", completeRDMADevices},
	"SRC":         {"A capture of a machine, or `-` for one on stdin", completeFiles},
	"VM":          {"A libvirt domain; a lab's is named LAB-VM. `vm exec`, `ssh` and `console` also take its name in the lab file, and `vm xml` only that.", completeVMs},
}

// flagPlaceholders is for the flags whose Go type says too little.
var flagPlaceholders = map[string]string{
	"baseline": "FILE", "device": "RDMA_DEVICE", "gpu": "GPU", "host": "HOST", "output": "FORMAT", "parallel": "N",
	"peer-device": "RDMA_DEVICE", "peer-gpu": "GPU",
}

// placeholderOf is empty for a flag that takes no value.
func placeholderOf(flag *pflag.Flag) string {
	if flag.NoOptDefVal != "" {
		return ""
	}
	name := cmp.Or(flagPlaceholders[flag.Name], strings.ToUpper(flag.Value.Type()))
	if _, isList := flag.Value.(pflag.SliceValue); isList {
		return name + ",..."
	}
	return name
}

// argumentsOf returns a command's arguments in order, as its usage line names them.
func argumentsOf(cmd *cobra.Command) (names []string) {
	for _, word := range strings.Fields(cmd.Use)[1:] {
		if word = strings.Trim(word, "[]."); word == "--" {
			continue
		} else if strings.HasPrefix(word, "-") {
			break
		}
		names = append(names, word)
	}
	return names
}
