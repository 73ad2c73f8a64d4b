from mars_mlflow.report.page import DEFAULT_REPORT_OPTIONS, render_page_chunks


def render_page(comparison, options=DEFAULT_REPORT_OPTIONS):
    return b"".join(render_page_chunks(comparison, options)).decode()
