package topology

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
)

// deepestXML limits how deep elements may nest. It is far beyond any real machine.
const deepestXML = 128

// element is an XML element. Neither hwloc nor NCCL puts what hydra reads in text.
type element struct {
	name       string
	line       int
	attributes []xml.Attr
	children   []*element
}

func (e *element) attribute(name string) string {
	for _, attribute := range e.attributes {
		if attribute.Name.Local == name {
			return printable(attribute.Value)
		}
	}
	return ""
}

// parseXML returns the first element named root, and ignores what follows it.
func parseXML(text []byte, root string) (*element, error) {
	decoder := xml.NewDecoder(bytes.NewReader(text))
	// The text is UTF-8 already, and its declared encoding is often wrong once a file was saved again.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var open []*element
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("there is no <%s> element", root)
		}
		if err != nil {
			return nil, errors.New(printable(err.Error()))
		}
		switch token := token.(type) {
		case xml.StartElement:
			line, _ := decoder.InputPos()
			child := &element{name: token.Name.Local, line: line, attributes: token.Attr}
			switch {
			case len(open) >= deepestXML:
				return nil, fmt.Errorf("line %d: elements nest more than %d deep", line, deepestXML)
			case len(open) > 0:
				parent := open[len(open)-1]
				parent.children = append(parent.children, child)
			case child.name != root:
				continue
			}
			open = append(open, child)
		case xml.EndElement:
			if len(open) == 1 {
				return open[0], nil
			}
			open = open[:max(len(open)-1, 0)]
		}
	}
}

// addressOf returns the PCI address in an attribute, in full.
func addressOf(e *element, attribute string) (string, error) {
	at, ok := parseAddress(e.attribute(attribute))
	if !ok {
		return "", fmt.Errorf("line %d: %s=%q is not a PCI address such as 0000:3b:00.0", e.line, attribute, e.attribute(attribute))
	}
	return at.String(), nil
}

// refuseDuplicates returns an error if two devices have the same address. h.Devices must be sorted.
func (h *Host) refuseDuplicates() error {
	for i := 1; i < len(h.Devices); i++ {
		if address := h.Devices[i].Address; address == h.Devices[i-1].Address {
			return fmt.Errorf("device %s is listed twice, as if this were several machines", address)
		}
	}
	return nil
}
