package fakehost

import (
	"io/fs"
	"strings"

	"hydra/internal/base/sysfs"
)

// Edited returns the tree with edits of the form NAME=CONTENT|NAME=CONTENT, which
// a fuzzer can vary far faster than a whole tree. An edit sets every file or link
// whose path ends in NAME, or adds a file if there is none. NAME alone removes them.
func (h *Host) Edited(edits string) *sysfs.Tree {
	entries := h.Entries()
	for edit := range strings.SplitSeq(edits, "|") {
		name, content, sets := strings.Cut(edit, "=")
		found := name == ""
		for i := 0; name != "" && i < len(entries); i++ {
			if entry := &entries[i]; strings.HasSuffix(entry.Path, name) {
				found, entry.Data = true, []byte(content)
				if !sets {
					entry.Path = ""
				}
			}
		}
		if !found {
			entries = append(entries, sysfs.Entry{Path: name, Data: []byte(content)})
		}
	}
	tree := sysfs.NewTree()
	for _, entry := range entries {
		if entry.Mode == fs.ModeDir {
			entry.Data = nil
		}
		tree.Add(entry)
	}
	return tree
}
