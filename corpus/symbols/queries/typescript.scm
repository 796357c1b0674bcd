(abstract_class_declaration name: (_) @name) @definition.class
(interface_declaration name: (_) @name) @definition.class
(enum_declaration name: (_) @name) @definition.enum
(internal_module name: (identifier) @name) @definition.container
(enum_body name: (property_identifier) @name @definition.variable)
(enum_assignment name: (property_identifier) @name value: (_) @value) @definition.variable
(public_field_definition name: (property_identifier) @name) @definition.variable
(interface_body (property_signature name: (property_identifier) @name) @definition.variable)
(interface_body (method_signature name: (property_identifier) @name) @definition.function)
(abstract_method_signature name: (property_identifier) @name) @definition.function

; Overload signatures and function types have parameters of their own.
[(function_signature) (function_type) (constructor_type) (call_signature) (construct_signature)
 (object_type)] @scope
(class_body (method_signature) @scope)

(required_parameter pattern: (_) @parameter value: (_)? @default)
(optional_parameter pattern: (_) @parameter value: (_)? @default)
(extends_clause value: (_) @base)
(extends_type_clause type: (_) @base)

(public_field_definition name: [(computed_property_name) (string) (number)] @unlisted.variable)
(interface_body (property_signature name: [(computed_property_name) (string) (number)] @unlisted.variable))
(interface_body (method_signature name: [(computed_property_name) (string) (number)] @unlisted.function))
(enum_body name: (string) @unlisted.variable)
(enum_assignment name: (string) @unlisted.variable)
([(required_parameter) (optional_parameter)] @unlisted.variable (#match? @unlisted.variable "^(@.*\\s)?(public|readonly)\\s"))
