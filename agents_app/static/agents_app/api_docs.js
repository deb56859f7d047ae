const { schema, csrf } = document.getElementById("docs").dataset;

SwaggerUIBundle({
  dom_id: "#docs",
  url: schema,
  validatorUrl: null,
  requestInterceptor: (request) => ({ ...request, headers: { ...request.headers, "X-CSRFToken": csrf } }),
});
