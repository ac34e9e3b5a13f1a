package handlers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	htmltemplate "html/template"
	"io"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
	"time"

	"github.com/pgdue/pgdue/scheduler"
)

const (
	maxRendered = 10 << 20
	printFunc   = "_print"
)

type renderer interface {
	Execute(w io.Writer, fields any) error
}

// parseText parses a template in which every printed value passes through escape.
func parseText(column, source string, escape func(string) string) (renderer, error) {
	funcs := template.FuncMap{printFunc: func(value any) string { return escape(printed(value)) }}
	root, err := template.New(column).Option("missingkey=error").Funcs(funcs).Parse(source)
	if err != nil {
		return nil, err
	}
	for _, defined := range root.Templates() {
		pipeToPrint(defined.Root)
	}
	return root, nil
}

// pipeToPrint turns each {{x}} into {{x | _print}}, which is how html/template escapes.
func pipeToPrint(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		switch node := node.(type) {
		case *parse.ActionNode:
			if len(node.Pipe.Decl) == 0 {
				call := &parse.CommandNode{NodeType: parse.NodeCommand, Args: []parse.Node{parse.NewIdentifier(printFunc)}}
				node.Pipe.Cmds = append(node.Pipe.Cmds, call)
			}
		case *parse.IfNode:
			branch = node.BranchNode
		case *parse.RangeNode:
			branch = node.BranchNode
		case *parse.WithNode:
			branch = node.BranchNode
		}
		pipeToPrint(branch.List)
		pipeToPrint(branch.ElseList)
	}
}

// printed gives null as nothing, where text/template would write "<no value>".
func printed(value any) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

func parseHTML(column, source string) (renderer, error) {
	root, err := htmltemplate.New(column).Option("missingkey=error").Parse(source)
	if err != nil {
		return nil, err
	}
	// Faults in the markup, such as an unclosed attribute, show only on the first run.
	if fault, found := errors.AsType[*htmltemplate.Error](root.Execute(io.Discard, nil)); found {
		return nil, fault
	}
	return root, nil
}

// templateFields returns a delivery's [envelope] as templates see it.
func templateFields(d *scheduler.Delivery) (fields map[string]any, err error) {
	fields = map[string]any{
		"type": d.Handler, "timestamp": d.Timestamp.UTC().Format(time.RFC3339Nano),
		"task_id": strconv.FormatInt(d.TaskID, 10), "key": nil, "attempt": int64(d.Attempt),
	}
	if d.Key != nil {
		fields["key"] = *d.Key
	}
	if fields["data"], err = decode(data(d)); err == nil && len(d.Cause) > 0 {
		fields["cause"], err = decode(d.Cause)
	}
	return fields, err
}

func decode(text json.RawMessage) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("read data: %w", err)
	}
	return withIntegers(value), nil
}

// withIntegers lets templates compare whole numbers. Other numbers stay text, and keep their digits.
func withIntegers(value any) any {
	switch value := value.(type) {
	case json.Number:
		if integer, err := value.Int64(); err == nil {
			return integer
		}
	case map[string]any:
		for name, field := range value {
			value[name] = withIntegers(field)
		}
	case []any:
		for i, element := range value {
			value[i] = withIntegers(element)
		}
	}
	return value
}

func render(r renderer, fields any) (string, error) {
	var out boundedText
	err := r.Execute(&out, fields)
	return out.text.String(), err
}

type boundedText struct{ text strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxRendered {
		return 0, fmt.Errorf("an email template gives more than %d MiB; send a link instead", maxRendered>>20)
	}
	return b.text.Write(p)
}
