package rest

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// message sends a message as Triton writes it. That is not protobuf's JSON, which would quote 64-bit numbers.
func (x *exchange) message(m proto.Message) error { return x.json(fieldsOf(m.ProtoReflect())) }

func fieldsOf(m protoreflect.Message) map[string]any {
	object, fields := map[string]any{}, m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch name, value := string(field.Name()), m.Get(field); {
		case field.IsList():
			items := make([]any, value.List().Len())
			for j := range items {
				items[j] = valueOf(field, value.List().Get(j))
			}
			object[name] = items
		case field.IsMap():
			entries := map[string]any{}
			for key, entry := range value.Map().Range {
				entries[key.String()] = valueOf(field.MapValue(), entry)
			}
			object[name] = entries
		case m.Has(field) || !field.HasPresence():
			object[name] = valueOf(field, value)
		}
	}
	return object
}

func valueOf(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if field.Message() != nil {
		return fieldsOf(value.Message())
	}
	if field.Enum() != nil {
		if named := field.Enum().Values().ByNumber(value.Enum()); named != nil {
			return named.Name()
		}
	}
	return value.Interface()
}
