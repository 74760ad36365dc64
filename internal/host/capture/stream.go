package capture

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"

	"hydra/internal/base/problem"
)

// unreadPackings are the packings that hydra names but does not open.
var unreadPackings = []struct{ magic, name, unpack string }{
	{"\xfd7zXZ\x00", "compressed with xz", "pipe it in: `xz -dc FILE | hydra topo --from -`"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd", "pipe it in: `zstd -dc FILE | hydra topo --from -`"},
	{"PK\x03\x04", "a zip archive", "unpack it with `unzip`, and give --from the file or folder inside"},
}

func openStream(stream io.Reader) (*Capture, error) {
	// Twice, since browsers and ticket systems compress what already was.
	const mostLayers = 2
	for layers := 0; ; layers++ {
		buffered := bufio.NewReaderSize(stream, 64<<10)
		head, _ := buffered.Peek(tarMagicEnd)
		isGzip, isBzip2 := bytes.HasPrefix(head, []byte("\x1f\x8b")), bytes.HasPrefix(head, []byte("BZh"))
		switch {
		case (isGzip || isBzip2) && layers == mostLayers:
			return nil, problem.Input("it is compressed more than twice over", "unpack it first")
		case isGzip:
			unpacked, err := gzip.NewReader(buffered)
			if err != nil {
				return nil, damaged(err)
			}
			stream = unpacked
		case isBzip2:
			stream = bzip2.NewReader(buffered)
		case isTar(head):
			return openTar(buffered)
		default:
			return openUnpacked(buffered, head)
		}
	}
}

func openUnpacked(stream io.Reader, head []byte) (*Capture, error) {
	for _, packing := range unreadPackings {
		if bytes.HasPrefix(head, []byte(packing.magic)) {
			return nil, problem.Input("it is "+packing.name, packing.unpack)
		}
	}
	data, err := io.ReadAll(io.LimitReader(stream, maxTextBytes+1))
	if err != nil {
		return nil, damaged(err)
	}
	if len(data) > maxTextBytes {
		return nil, tooLarge("its text", maxTextBytes)
	}
	return openText(data)
}

func damaged(err error) error {
	if errors.Is(err, context.Canceled) {
		return problem.Input("interrupted", "")
	}
	return problem.Input(fmt.Sprintf("it is damaged or cut short (%v)", err), "copy it again, as a binary file")
}
