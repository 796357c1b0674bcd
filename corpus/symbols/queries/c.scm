; Declarators nest to any depth, so syntax/c_family.py reads their names, kinds and parameters.
(function_definition) @definition.function
(declaration declarator: (_) @definition.variable)
(field_declaration declarator: (_) @definition.variable)
(type_definition declarator: (_) @definition.class)
[(struct_specifier body: (_)) (union_specifier body: (_))] @definition.class
(enum_specifier body: (_)) @definition.enum
(enumerator name: (_) @name value: (_)? @value) @definition.variable
(preproc_def name: (_) @name value: (_) @value) @definition.variable
(preproc_function_def name: (_) @name) @definition.variable

(call_expression function: (_) @call)
(preproc_arg) @opaque
(type_definition type: (type_identifier) @opaque)

; The members of an anonymous struct or union belong to the enclosing type.
(field_declaration type: [(struct_specifier !name) (union_specifier !name)] !declarator) @unlisted.variable
