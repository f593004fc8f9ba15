format:
  html:
    # The default theme and MathML need nothing from the network.
    html-math-method: mathml
    css: styles.css
    toc: true
    code-overflow: wrap

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    # A section is closed unless it says otherwise, or holds the page that is open.
    collapse-level: 1
    contents:
      - text: The findings
        href: index.ipynb
      - section: The report
        expanded: true
        contents:
          - study/01_data.ipynb
          - study/02_pca_shift.ipynb
          - study/03_lp_ft.ipynb
          - study/04_stats.ipynb
          - study/05_audit.ipynb
          - study/06_recipes.ipynb
          - study/07_rlhf.ipynb
          - study/08_atlas.ipynb
          - datasets.ipynb
      - guide/start.ipynb
      - section: Running the study
        contents:
          - guide/batches.ipynb
          - guide/domains.ipynb
      - section: Using the tool
        expanded: true
        contents:
          - guide/checking.ipynb
          - guide/reading.ipynb
          - guide/answers.ipynb
          - guide/advice.ipynb
          - guide/auditing.ipynb
          - guide/monitoring.ipynb
          - guide/scale.ipynb
      - section: How well it works
        contents:
          - guide/method.ipynb
          - guide/benchmarks.ipynb
          - guide/advice_benchmarks.ipynb
          - guide/audit_benchmarks.ipynb
          - guide/stream_benchmarks.ipynb
          - guide/speed.ipynb
      - section: The reference
        href: reference/index.qmd
        expanded: true
        contents:
          - {text: check, href: reference/check.qmd}
          - {text: shift_test, href: reference/shift_test.qmd}
          - {text: advise, href: reference/advise.qmd}
          - {text: load_model, href: reference/load_model.qmd}
          - {text: audit, href: reference/audit.qmd}
          - {text: monitor, href: reference/monitor.qmd}
          - {text: embed, href: reference/embed.qmd}
          - {text: InputError, href: reference/InputError.qmd}
          - section: Results
            contents:
              - reference/CheckResult.qmd
              - reference/TestResult.qmd
              - reference/AdviceResult.qmd
              - reference/TextClassifier.qmd
              - reference/AuditResult.qmd
              - reference/MonitorResult.qmd
          - reference/commands.qmd
          - reference/files.ipynb
          - reference/embeddings.ipynb
          - reference/results.ipynb
      - section: The source code
        contents:
          - api.ipynb
          - section: Flows
            contents: flows/*
          - section: Monitoring
            contents: monitoring/*
          - section: Inputs
            contents: inputs/*
          - section: Encoding
            contents: encode/*
          - section: Training
            contents: train/*
          - section: Detection
            contents: detect/*
          - section: Explanations
            contents: explain/*
          - section: Harm and remedies
            contents: advice/*
          - section: Results
            contents: results/*
          - section: Rendering
            contents: render/*
          - section: Commands
            contents: cli/*
          - section: Support
            contents: support/*
          - section: The study
            contents:
              - experiment.ipynb
              - section: Runs
                contents: study/runs/*
              - section: Experiments
                contents: study/experiments/*
              - section: The atlas
                contents: study/atlas/*
              - section: The report
                contents: study/report/*
