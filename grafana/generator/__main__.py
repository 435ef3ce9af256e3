from grafana.generator.rendering import FOLDER, render

for name, text in render().items():
    (FOLDER / name).write_text(text)
